"""The pool's bookkeeping, with hundreds of workers that exist only as names."""

import pickle
import random
from collections import deque
from dataclasses import replace
from unittest.mock import Mock

import pytest

from farm.jobs.job import load_job
from farm.ops.outcome import Outcome
from farm.workers import backlog, pool
from farm.workers.messages import Lost, Report

WORKERS = 300
ANSWER = pickle.dumps(Outcome(status="unchecked")), 0.0


class Crew:
    """Answers in a random order, part of a batch at a time. Now and then a worker is replaced."""

    def __init__(self, losses, trial_s=lambda _: 0, size=WORKERS):
        self.random, self.losses, self.trial_s, self.size = random.Random(0), losses, trial_s, size
        self.held = {str(number): deque() for number in range(size)}
        self.asked = list(self.held)
        self.given, self.sizes, self.needed = {}, [], []

    def send(self, worker, batches, wait_s):
        assert worker not in self.asked
        self.asked.append(worker)
        for batch in batches:
            trials = [trial for trial, _ in pickle.loads(batch.payload)]
            self.held[worker] += trials
            self.sizes.append(len(trials))
            self.given.setdefault(worker, []).extend(trial.problem_id for trial in trials)

    def receive(self, needed):
        self.needed.append(needed)
        worker = self.asked.pop(self.random.randrange(len(self.asked)))
        held = self.held[worker]
        if held and self.random.random() < self.losses:
            self.held[f"{worker}+"] = deque()
            self.asked.append(f"{worker}+")
            return [Lost(worker, "gone", blameless=self.random.random() < 0.5)]
        done = [held.popleft() for _ in range(min(len(held), self.random.randint(1, 5)))]
        return [Report(worker, tuple((ANSWER[0], self.trial_s(trial)) for trial in done))]

    def close(self):
        pass


@pytest.fixture
def task(tmp_path):
    path = tmp_path / "job.yaml"
    path.write_text("sweeps: {op: add, shapes: [[8, 8]], tiles: [[8, 8]]}")
    [trial] = load_job(path).trials()
    return backlog.Task(trial, False, pool.SHORT_BATCH_S / 4)


@pytest.fixture
def run(task):
    def run(crew, trials, per_problem, kernel=lambda number: "tiled"):
        """The numbers of the finished trials, and the most that the pool ever held."""
        finished, most = [], 0
        with pool.Pool(lambda: crew) as workers:
            for number in range(trials):
                own = replace(task.trial, trial_id=number, problem_id=str(number // per_problem))
                own.kernel = kernel(number)
                workers.add(replace(task, trial=own))
                most = max(most, workers.unfinished)
                while workers.full:
                    finished += workers.collect()
            while workers.unfinished:
                finished += workers.collect(trials - len(finished))
        return sorted(each.task.trial.trial_id for each in finished), most

    return run


def test_each_trial_finishes_once_and_the_pool_holds_a_bounded_number(run, monkeypatch):
    monkeypatch.setattr(pool, "TRIALS_AHEAD", 100)
    finished, most = run(Crew(losses=0.01), trials=9000, per_problem=7)
    assert finished == list(range(9000))
    assert 2 * WORKERS < most <= 4 * WORKERS + 100  # a batch of four each, and the backlog


def test_workers_keep_to_separate_problems_while_there_are_enough(run):
    crew = Crew(losses=0, size=10)
    run(crew, trials=2000, per_problem=16)
    first_halves = [set(problems[:100]) for problems in crew.given.values()]
    assert sum(map(len, first_halves)) == len(set.union(*first_halves)) == 10 * 7


def test_batches_are_long_while_there_is_plenty_of_work_and_short_at_both_ends(run):
    crew = Crew(losses=0, size=1)
    run(crew, trials=1000, per_problem=1000)
    first, _, *middle, _ = crew.sizes
    assert middle == sorted(middle, reverse=True)
    assert (first, middle[0], middle[-1]) == (1, 32, 4)


def test_real_times_correct_the_batches_and_say_how_many_workers_are_needed(run):
    crew = Crew(losses=0, trial_s=lambda _: 1, size=1)  # sixteen times the estimate
    run(crew, trials=100, per_problem=100)
    assert crew.sizes == [1] * 100
    assert (max(crew.needed), crew.needed[-1]) == (10, 1)
    crew = Crew(losses=0, trial_s=lambda _: 100, size=1)
    run(crew, trials=4, per_problem=4)
    assert crew.needed == [0, 0, 3, 2, 1]  # never more workers than trials


def test_a_slow_kernel_after_a_quick_one_is_not_given_to_one_worker_whole(run):
    crew = Crew(losses=0, trial_s=lambda trial: 2 * (trial.kernel == "slow"), size=1)
    run(crew, trials=200, per_problem=200, kernel=lambda n: "quick" if n < 150 else "slow")
    assert max(crew.sizes) == 32 and crew.sizes[-50:] == [1] * 50
    assert max(crew.needed) >= 4  # as the slow times displace the quick ones


class DyingNode(Crew):
    """Workers 0 to 3 die once all have joined. Nobody notices until each is asked."""

    def __init__(self):
        super().__init__(losses=0)
        self.asked = ["0", "1", "2", "3", "4"]
        self.all_joined = False

    def receive(self, needed):
        worker = self.asked.pop(0)
        if self.all_joined and worker != "4":
            return [Lost(worker, "its node died")]
        self.all_joined |= worker == "4"
        return [Report(worker, (ANSWER,) * len(self.held[worker]) * (worker == "4"))]


def test_a_trial_is_not_blamed_for_the_idle_workers_of_a_dead_node(task):
    with pool.Pool(DyingNode) as workers:
        workers.add(task)
        while not (finished := workers.collect()):
            pass
    assert [(each.outcome.status, each.worker) for each in finished] == [("unchecked", "4")]


def test_draining_asks_again_a_worker_whose_report_was_already_on_its_way(task):
    reports = [[Report("0")], [Report("0")], [Report("0", (ANSWER,))]]
    with pool.Pool(lambda: Mock(size=1, receive=Mock(side_effect=reports))) as workers:
        workers.add(task)
        assert not workers.collect()
        assert [each.task for each in workers.drain()] == [task]
