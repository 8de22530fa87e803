"""The pool's bookkeeping, with hundreds of workers that exist only as names."""

import pickle
import random
from collections import deque
from dataclasses import replace
from unittest.mock import Mock

import pytest

from farm.devices.packing import packed_outcome, packed_trial, unpacked_outcome, unpacked_trial
from farm.devices.simulated import built_in_device
from farm.jobs.job import load_job
from farm.ops.outcome import Outcome
from farm.workers import pacing, pool
from farm.workers.messages import Lost, Report

WORKERS = 300
ANSWER = pickle.dumps(packed_outcome(Outcome(status="unchecked")))


class Backend:
    """Answers in a random order, part of a batch at a time. Now and then a worker is replaced."""

    def __init__(self, losses):
        self.random, self.losses = random.Random(0), losses
        self.held = {str(number): deque() for number in range(WORKERS)}
        self.asked = list(self.held)
        self.given, self.sizes = {}, []

    def send(self, worker, batches, wait_s):
        assert worker not in self.asked
        self.asked.append(worker)
        for batch in batches:
            trials = [unpacked_trial(trial) for trial, _ in pickle.loads(batch.payload)]
            self.held[worker] += trials
            self.sizes.append(len(trials))
            self.given.setdefault(worker, []).extend(trial.problem_id for trial in trials)

    def receive(self):
        worker = self.asked.pop(self.random.randrange(len(self.asked)))
        held = self.held[worker]
        if held and self.random.random() < self.losses:
            self.held[f"{worker}+"] = deque()
            self.asked.append(f"{worker}+")
            return Lost(worker, "gone", blameless=self.random.random() < 0.5)
        done = [held.popleft() for _ in range(min(len(held), self.random.randint(1, 5)))]
        return Report(worker, (ANSWER,) * len(done))

    def close(self):
        pass


@pytest.fixture
def task(tmp_path):
    path = tmp_path / "job.yaml"
    path.write_text("sweeps: {op: add, shapes: [[8, 8]], tiles: [[8, 8]]}")
    [trial] = load_job(path).trials()
    return pool.Task(trial, False, pacing.BATCH_COST_S / 4)


@pytest.fixture
def run(task, monkeypatch):
    def run(backend, trials, per_problem, expected=0):
        """The numbers of the finished trials, and the most that the pool ever held."""
        monkeypatch.setattr(pool, "EmbeddedRayBackend", lambda *_: backend)
        finished, most = [], 0
        with pool.Pool([built_in_device(task.trial.device)], WORKERS) as workers:
            workers.expected = expected
            for number in range(trials):
                own = replace(task.trial, trial_id=number, problem_id=str(number // per_problem))
                workers.add(replace(task, trial=own))
                most = max(most, workers.unfinished)
                while workers.full:
                    finished += workers.collect()
            while workers.unfinished:
                finished += workers.collect()
        return sorted(each.task.trial.trial_id for each in finished), most

    return run


def test_each_trial_finishes_once_and_the_pool_holds_a_bounded_number(run, monkeypatch):
    monkeypatch.setattr(pool, "TRIALS_AHEAD", 100)
    monkeypatch.setattr(pool, "TRIALS_IN_FLIGHT", 400)
    finished, most = run(Backend(losses=0.01), trials=3000, per_problem=7)
    assert finished == list(range(3000))
    assert 400 < most < 550


def test_workers_keep_to_separate_problems_while_there_are_enough(run):
    backend = Backend(losses=0)
    run(backend, trials=WORKERS * 16, per_problem=16)
    first_two_batches = [set(problems[:8]) for problems in backend.given.values()][:100]
    assert all(len(problems) == 1 for problems in first_two_batches)
    assert len(set.union(*first_two_batches)) == 100


def test_batches_are_long_while_there_is_plenty_of_work_and_short_at_its_end(run, monkeypatch):
    monkeypatch.setattr(pacing, "BATCHES_LEFT", 0.5)
    backend = Backend(losses=0)
    run(backend, trials=6000, per_problem=6000, expected=6000)
    assert backend.sizes == sorted(backend.sizes[:-1], reverse=True) + backend.sizes[-1:]
    assert (backend.sizes[0], backend.sizes[-2]) == (32, 4)


def test_no_worker_waits_because_others_hold_all_that_may_be_in_flight(task, monkeypatch):
    backend = Backend(losses=0)
    backend.receive = Mock(side_effect=[Report(backend.asked.pop()) for _ in range(WORKERS)])
    monkeypatch.setattr(pool, "EmbeddedRayBackend", lambda *_: backend)
    monkeypatch.setattr(pool, "TRIALS_IN_FLIGHT", 5 * WORKERS)
    with pool.Pool([built_in_device(task.trial.device)], WORKERS) as workers:
        for _ in range(WORKERS * 16):
            workers.add(task)
        for _ in range(WORKERS):
            workers.collect()
    assert len(backend.given) == WORKERS


def test_trials_and_outcomes_survive_packing(task):
    outcome = Outcome(
        status="passed", cycles=3, pipe_ratios={"aiv_vec_ratio": 0.0}, warnings=("w",)
    )
    assert unpacked_outcome(packed_outcome(outcome)) == outcome
    assert unpacked_trial(packed_trial(task.trial)) == task.trial


class DyingNode(Backend):
    """Workers 0 to 3 die once all have joined. Nobody notices until each is asked."""

    def __init__(self):
        super().__init__(losses=0)
        self.asked = ["0", "1", "2", "3", "4"]
        self.all_joined = False

    def receive(self):
        worker = self.asked.pop(0)
        if self.all_joined and worker != "4":
            return Lost(worker, "its node died")
        self.all_joined |= worker == "4"
        return Report(worker, (ANSWER,) * len(self.held[worker]) * (worker == "4"))


def test_a_trial_is_not_blamed_for_the_idle_workers_of_a_dead_node(monkeypatch, task):
    monkeypatch.setattr(pool, "EmbeddedRayBackend", lambda *_: DyingNode())
    with pool.Pool([built_in_device(task.trial.device)], 5) as workers:
        workers.add(task)
        while not (finished := workers.collect()):
            pass
    assert [(each.outcome.status, each.worker) for each in finished] == [("unchecked", "4")]


def test_draining_asks_again_a_worker_whose_report_was_already_on_its_way(monkeypatch, task):
    backend = Mock(receive=Mock(side_effect=[Report("0"), Report("0"), Report("0", (ANSWER,))]))
    monkeypatch.setattr(pool, "EmbeddedRayBackend", lambda *_: backend)
    with pool.Pool([built_in_device(task.trial.device)], 1) as workers:
        workers.add(task)
        assert not workers.collect()
        assert [each.task for each in workers.drain()] == [task]
