import threading
from contextlib import closing, suppress
from datetime import timedelta

import psycopg
import pytest

import fenceq
from fenceq import _chores, testing
from fenceq._doubts import Doubts
from fenceq._links import Link
from support import NEVER, PATIENCE, insert, run_once, running, task, until, worker_for


def raising(error):
    def handler(job):
        raise error

    return handler


@pytest.mark.parametrize(
    ("error", "status", "job"),
    [
        (ValueError("a\0b\ud800"), "retrying", ("pending", 1, "ValueError: a\ufffdb?", False)),
        (SystemExit(3), "retrying", ("pending", 1, "SystemExit: 3", False)),
        (fenceq.Permanent("no such order"), "failed", ("failed", 1, "Permanent: no such order", False)),
        (fenceq.Retry("busy", after=timedelta(hours=1)), "retrying", ("pending", 1, "Retry: busy", True)),
        (fenceq.Snooze(3600), "released", ("pending", 0, None, True)),
    ],
)
def test_what_a_handler_raises_is_recorded(db, error, status, job):
    outcome = run_once(db, raising(error))
    assert (outcome.status, outcome.error) == (status, error)
    assert db.job(outcome.job_id, "state, attempt, last_error, run_at > now() + '50 min'") == job


def test_a_delay_out_of_range_still_ends_the_attempt(db):
    outcome = run_once(db, raising(fenceq.Snooze(1e12)))
    assert outcome.status == "retrying"
    assert "the limit is 1000 years" in db.job(outcome.job_id, "last_error")


def test_handlers_run_at_once_up_to_the_concurrency(db):
    together, gate = threading.Barrier(4, timeout=PATIENCE), threading.Event()

    def handler(job):
        if not gate.is_set():
            together.wait()
            gate.wait()
        return job.args * 2

    fenceq.enqueue_many(db, [task.request(n) for n in range(50)])
    with running(db.url, handler, concurrency=3, poll=NEVER) as worker:
        together.wait()
        assert db.get("SELECT count(*), count(DISTINCT started_at) FROM fenceq.jobs WHERE state = 'running'")[0] == 3
        gate.set()
        assert {worker.outcome().status for _ in range(50)} == {"done"}
    assert db.get("SELECT count(*) FROM fenceq.jobs WHERE result::int = 2 * args::int") == 50


def test_a_job_that_arrives_behind_the_scan_position_is_found(db):
    def handler(job):
        if job.args == 1:
            task.enqueue(db, 0, priority=-1)

    task.enqueue(db, 1)
    with running(db.url, handler, concurrency=1, poll=NEVER) as worker:
        assert [worker.outcome().status for _ in range(2)] == ["done", "done"]


def test_a_refused_result_fails_only_its_own_job(db):
    results = ["fine", "a\0b", "x" * (2 << 20), "\ud800", object(), "fine"]
    ids = [each.id for each in fenceq.enqueue_many(db, [task.request(n, max_attempts=1) for n in range(6)])]
    with running(db.url, lambda job: results[job.args]) as worker:
        for _ in ids:
            worker.outcome()
    assert [db.job(job_id) for job_id in ids] == ["done", "failed", "failed", "failed", "failed", "done"]


def test_a_locked_job_is_finished_once_it_is_free(db):
    with psycopg.connect(db.url) as locker:

        def handler(job):
            if job.args == 1:
                locker.execute("SELECT FROM fenceq.live_job WHERE id = %s FOR UPDATE", [job.id])

        locked, other = task.enqueue(db, 1), task.enqueue(db, 2)
        with running(db.url, handler, concurrency=1) as worker:
            assert worker.outcome().job_id == other
            locker.rollback()
            assert (worker.outcome().status, db.job(locked)) == ("done", "done")


def test_a_lost_answer_to_a_batch_finish_is_settled(db, proxy):
    proxy.lose("reply", "finish_jobs")
    task.enqueue(db, 1)
    with running(proxy.url, lambda job: None) as worker:
        assert (worker.outcome().status, proxy.sprung.is_set()) == ("done", True)


def test_a_lost_answer_to_a_failure_is_no_lost_lease(db, proxy):
    proxy.lose("reply", "fail_job")
    outcome = run_once(db, raising(KeyError()), proxy.url)
    assert (outcome.status, type(outcome.error), proxy.sprung.is_set()) == ("retrying", KeyError, True)


def test_a_job_knows_itself(db):
    def handler(job):
        if job.attempt == 1:
            raise KeyError
        return [job.id, job.kind, job.queue, job.attempt, job.max_attempts, job.metadata, job.parent_id]

    parent = task.enqueue(db, 1)
    job_id = task.enqueue(db, 1, queue="mail", max_attempts=2, metadata={"a": 1}, parent_id=parent)
    for _ in range(2):
        testing.run(worker_for(db.url, handler), job_id)
    assert db.job(job_id, "result") == [job_id, "task", "mail", 2, 2, {"a": 1}, parent]


def test_a_call_that_is_never_answered_is_given_up(db, proxy):
    proxy.lose("request", "claim_jobs", hang_up=False)
    task.enqueue(db, 1)
    with running(proxy.url, lambda job: None, lease=15) as worker:
        assert (worker.outcome().status, proxy.sprung.is_set()) == ("done", True)


def test_a_worker_listens_again_after_its_connections_broke(db):
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"

    def handler(job):
        with job.finish() as tx:
            insert(tx, job.args)

    with running(db.url, handler, poll=NEVER) as worker:
        for n in range(2):
            until(lambda: db.get(f"SELECT count(*) {others} AND state = 'idle' AND query ~ 'LISTEN|next_due'") == 2)
            task.enqueue(db, n)
            assert worker.outcome().status == "done"
            # The listener goes last, since only its return makes a sleeping claimer notice a broken connection.
            db.execute(f"SELECT pg_terminate_backend(pid, 60000) {others} ORDER BY query ~ 'LISTEN'")
    assert db.effects() == [0, 1]


def test_only_a_new_listening_connection_puts_the_leases_in_doubt(db, monkeypatch):
    monkeypatch.setattr(_chores, "_LISTEN_FOR", 0)
    link, doubts = Link(db.url, PATIENCE), Doubts()

    def doubted() -> bool:
        doubts.news.clear()
        _chores.listen(link, {}, doubts, threading.Event())
        return doubts.news.is_set()

    with closing(link):
        assert [doubted(), doubted()] == [True, False]
        link.close()
        assert doubted()


def test_a_stop_lets_running_jobs_end_and_claims_no_more(db):
    started, gate = threading.Event(), threading.Event()

    def handler(job):
        started.set()
        gate.wait()
        job.check()

    first, second = task.enqueue(db, 1), task.enqueue(db, 2)
    with running(db.url, handler, concurrency=1, grace=NEVER) as worker:
        started.wait()
        worker.stop()
        until(lambda: all(thread.name != "fenceq: claim" for thread in threading.enumerate()))
        gate.set()
        worker.join()
    assert (db.job(first), db.job(second)) == ("done", "pending")


def test_a_handler_that_swallows_the_shutdown_is_not_finished(db):
    started = threading.Event()

    def handler(job):
        started.set()
        with suppress(fenceq.Shutdown):
            until(job.check)

    job_id = task.enqueue(db, 1)
    with running(db.url, handler, grace=0):
        started.wait()
    until(lambda: db.job(job_id, "state, attempt") == ("pending", 0))  # a worker does not wait long for its last call


def test_a_stuck_handlers_job_is_handed_back_and_its_write_refused(db):
    started, gate, refused = threading.Event(), threading.Event(), threading.Event()

    def handler(job):
        started.set()
        gate.wait()
        with pytest.raises(fenceq.LeaseLost, match="released"), job.finish(db):
            insert(db, 1)
        refused.set()

    job_id = task.enqueue(db, 1)
    with running(db.url, handler, grace=NEVER) as worker:
        started.wait()
        worker.stop()  # the second stop, which ends the grace, follows
    until(lambda: db.job(job_id, "state, attempt") == ("pending", 0))
    gate.set()
    assert refused.wait(PATIENCE)


def test_one_suspect_runs_at_a_time(db):
    for n in range(2):
        task.enqueue(db, n, max_attempts=2)
    db.execute("SELECT fenceq.claim_jobs('crashed')")
    db.execute("SELECT fenceq.expire_lease(id) FROM fenceq.jobs")
    gate = threading.Event()
    with running(db.url, lambda job: job.args == 9 or gate.wait(), name="next", lease=NEVER) as worker:
        until(lambda: db.get("SELECT count(*) FROM fenceq.jobs WHERE owner = 'next'"))
        task.enqueue(db, 9)
        worker.outcome()
        assert db.get("SELECT count(*) FROM fenceq.jobs WHERE owner = 'next' AND state = 'running'") == 1
        gate.set()
        assert [worker.outcome().status for _ in range(2)] == ["done", "done"]


def test_a_worker_fires_schedules(db):
    task.schedule(db, "yearly", 7, cron="5 2 1 6 *", time_zone="Asia/Tokyo")
    with pytest.raises(psycopg.Error, match="61"):
        task.schedule(db, "bad", 7, cron="61 * * * *")
    task.schedule(db, "pulse", 8, every=1)
    with running(db.url, lambda job: job.args, poll=NEVER) as worker:
        assert db.job(worker.outcome().job_id, "result") == 8
    tick = "SELECT to_char(next_tick AT TIME ZONE 'Asia/Tokyo', 'HH24:MI') FROM fenceq.schedules WHERE name = 'yearly'"
    assert db.get(tick) == "02:05"


def test_a_worker_prunes(db):
    run_once(db, lambda job: None)
    db.execute("SELECT fenceq.set_retention('default', 'done', '0')")
    with running(db.url, lambda job: None):
        until(lambda: db.get("SELECT count(*) FROM fenceq.jobs") == 0)


def test_a_worker_that_cannot_start_says_why(db, empty):
    with pytest.raises(fenceq.Error, match=r"version 0 of fenceq's schema.*migrate"):
        worker_for(empty.url, print).run()
    with pytest.raises(psycopg.Error, match="at least 100 ms"):
        worker_for(db.url, print, lease=0.001).run()
    with pytest.raises(ValueError, match="no handler"):
        fenceq.Worker(db.url).run()
    db.execute("DELETE FROM fenceq.goose_db_version WHERE version_id > 18")
    with pytest.raises(fenceq.Error, match="version 18"):
        worker_for(db.url, print).run()


def test_bad_settings_and_handlers_are_named():
    async def coroutine(job):
        pass

    with pytest.raises(TypeError, match="plain function"):
        worker_for("", coroutine)
    with pytest.raises(ValueError, match="has a handler already"):
        worker_for("", print).handle(task)(print)
    with pytest.raises(TypeError, match="handle takes a Kind"):
        fenceq.Worker().handle(print)
    with pytest.raises(TypeError, match="queues must be a list"):
        fenceq.Worker(queues="mail")
    with pytest.raises(ValueError, match="concurrency must be"):
        fenceq.Worker(concurrency=0)
