import threading
from contextlib import suppress
from dataclasses import dataclass

import psycopg
import pytest

import fenceq
from fenceq import testing, workflow
from support import NEVER, PATIENCE, insert, run_once, running, task, until, worker_for

go = workflow.Signal("go", int)


@dataclass
class Stock:
    shelf: int


def test_a_replay_gets_the_same_typed_results_and_a_retry_the_same_key(db):
    keys, seen = [], []

    def charge(key):
        keys.append(key)
        if len(keys) == 1:
            raise ConnectionError
        return {"receipt": 1}

    def handler(job):
        seen.append(workflow.write(job, "reserve", lambda tx: insert(tx, 1) or Stock(4), returns=Stock))
        seen.append(workflow.call(job, "charge", charge))
        workflow.sleep(job, "cool off", NEVER)

    worker, job_id = worker_for(db.url, handler), task.enqueue(db, 1)
    assert [testing.run(worker, job_id).status for _ in range(2)] == ["retrying", "suspended"]
    testing.expire_wait(worker, job_id)
    assert testing.run(worker, job_id).status == "done"
    assert seen == [Stock(4), Stock(4), {"receipt": 1}, Stock(4), {"receipt": 1}]
    assert (len(keys), len(set(keys)), db.effects()) == (2, 1, [1])


def test_a_replay_walks_a_dict_in_the_same_order(db):
    def handler(job):
        amounts = workflow.call(job, "amounts", lambda key: {"carol": 1, "bob": 2})
        for position, amount in enumerate(amounts.values()):
            workflow.write(job, f"pay {position}", lambda tx, amount=amount: insert(tx, amount))
            workflow.sleep(job, f"pause {position}", NEVER)

    worker, job_id = worker_for(db.url, handler), task.enqueue(db, 1)
    testing.run(worker, job_id)
    testing.expire_wait(worker, job_id)
    testing.run(worker, job_id)
    assert sorted(db.effects()) == [1, 2]


def test_a_stale_worker_runs_no_step(db):
    calls = []

    def handler(job):
        with suppress(fenceq.LeaseLost):
            workflow.write(job, "write", lambda tx: insert(tx, 1))
        workflow.call(job, "call", calls.append)

    takeover = testing.run_stale(worker_for(db.url, handler), task.enqueue(db, 1))
    assert (takeover.stale.status, db.effects(), len(calls)) == ("lost", [1], 1)


def test_a_running_worker_resumes_after_a_timer_and_a_signal(db):
    woken = threading.Event()

    def handler(job):
        workflow.sleep(job, "nap", 0.05)
        woken.set()
        return go.wait(job, "go")

    job_id = task.enqueue(db, 1)
    with running(db.url, handler, poll=NEVER):
        assert woken.wait(PATIENCE)
        until(lambda: db.job(job_id) == "waiting")
        assert go.send(db, job_id, 7, unique_key="once")
        assert not go.send(db, job_id, 8, unique_key="once")
        until(lambda: db.job(job_id, "state, result") == ("done", 7))


def test_a_timeout_is_replayed_even_if_the_signal_has_come_since(db):
    def handler(job):
        with pytest.raises(workflow.Timeout):
            go.wait(job, "first", timeout=0)
        return go.wait(job, "second")

    worker, job_id = worker_for(db.url, handler), task.enqueue(db, 1)
    assert testing.run(worker, job_id).status == "suspended"
    go.send(db, job_id, 7)
    assert (testing.run(worker, job_id).status, db.job(job_id, "result")) == ("done", 7)


@pytest.mark.parametrize("then", ["return", "write"])
def test_a_swallowed_suspension_commits_nothing_more(db, then):
    def handler(job):
        with suppress(workflow.Suspended):
            workflow.sleep(job, "nap", NEVER)
        if then == "write":
            with job.finish() as tx:
                insert(tx, 1)

    outcome = run_once(db, handler)
    assert (outcome.status, db.job(outcome.job_id), db.effects()) == ("suspended", "waiting", [])


def test_a_name_is_used_once(db):
    outcome = run_once(db, lambda job: [workflow.write(job, "same", lambda tx: insert(tx, 1)) for _ in range(2)])
    assert "a name of its own" in str(outcome.error)
    assert db.effects() == [1]


def test_a_result_that_a_replay_would_change_is_refused_with_its_writes(db):
    outcome = run_once(db, lambda job: workflow.write(job, "reserve", lambda tx: insert(tx, 1) or Stock(4)))
    assert "name its type in returns=" in str(outcome.error)
    assert db.effects() == []


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_a_lost_commit_of_a_step_is_settled(db, proxy, lost):
    def first(tx):
        insert(tx, 1)
        proxy.lose(lost, "COMMIT")

    def handler(job):
        try:
            workflow.write(job, "step", first)
        except psycopg.OperationalError:
            workflow.write(job, "step", lambda tx: insert(tx, 2))

    assert (run_once(db, handler, proxy.url).status, db.effects()) == ("done", [1 if lost == "reply" else 2])


def test_a_lost_answer_to_a_wait_is_settled(db, proxy):
    proxy.lose("reply", "await_timer")
    outcome = run_once(db, lambda job: workflow.sleep(job, "nap", NEVER), proxy.url)
    assert (outcome.status, db.job(outcome.job_id), proxy.sprung.is_set()) == ("suspended", "waiting", True)


@pytest.mark.parametrize(
    "then",
    [
        lambda job: workflow.write(job, "next", lambda tx: insert(tx, 1)),
        lambda job: workflow.wait_for_children(job, "next"),
        lambda job: None,
    ],
)
def test_a_step_that_a_failover_lost_is_noticed(db, then):
    def handler(job):
        workflow.write(job, "first", lambda tx: None)
        db.execute("DELETE FROM fenceq.saved_step; UPDATE fenceq.live_job SET steps = NULL")
        then(job)

    outcome = run_once(db, handler)
    assert (outcome.error.verdict, db.job(outcome.job_id), db.effects()) == ("rewound", "running", [])
