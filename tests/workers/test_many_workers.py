"""The pool's bookkeeping, with hundreds of workers that exist only as names."""

import pickle
import random
from collections import deque
from dataclasses import replace

import pytest

from farm.jobs import load_job
from farm.ops.outcome import Outcome
from farm.workers import pool
from farm.workers.messages import Lost, Report

WORKERS = 300
ANSWER = pickle.dumps(Outcome(status="unchecked"))


class Crew:
    """Answers in a random order, part of a batch at a time. Now and then a worker is replaced."""

    def __init__(self, losses):
        self.random, self.losses = random.Random(0), losses
        self.held = {str(number): deque() for number in range(WORKERS)}
        self.asked = list(self.held)
        self.given = {}

    def send(self, worker, batches):
        assert worker not in self.asked
        self.asked.append(worker)
        for batch in batches:
            trials = [trial for trial, _ in pickle.loads(batch.payload)[1]]
            self.held[worker] += trials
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
def run(tmp_path, monkeypatch):
    path = tmp_path / "job.yaml"
    path.write_text("sweeps: {op: add, shapes: [[8, 8]], tiles: [[8, 8]]}")
    job = load_job(path)
    [trial] = job.trials()

    def run(crew, trials, per_problem):
        """The numbers of the finished trials, and the most that the pool ever held."""
        monkeypatch.setattr(pool, "RayCrew", lambda *_: crew)
        finished, most = [], 0
        with pool.Pool(job.profiles, WORKERS) as workers:
            for number in range(trials):
                own = replace(trial, trial_id=number, problem_id=str(number // per_problem))
                workers.add(pool.Task(own, False, pool.BATCH_COST_S / 4))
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
    finished, most = run(Crew(losses=0.01), trials=3000, per_problem=7)
    assert finished == list(range(3000))
    assert 400 < most < 550


def test_workers_keep_to_separate_problems_while_there_are_enough(run):
    crew = Crew(losses=0)
    run(crew, trials=WORKERS * 16, per_problem=16)
    first_two_batches = [set(problems[:8]) for problems in crew.given.values()][:100]
    assert all(len(problems) == 1 for problems in first_two_batches)
    assert len(set.union(*first_two_batches)) == 100
