"""Runs a worker's handlers in tests: in the calling thread, with no worker loop and no sleeps.

Each function connects to the worker's database, or to `db` if it is given: a URL, or a connection as for
`Kind.enqueue`, such as Django's connection to its test database. Jobs must be committed before they can run.
"""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from psycopg.conninfo import make_conninfo

from ._adapters import driver
from ._attempt import CLAIM_COLUMNS, Attempt, Claim
from ._errors import Error
from ._links import Pool
from ._outcome import Outcome, finish_alone, perform
from ._worker import Worker

__all__ = ["Takeover", "clear", "drain", "expire_wait", "run", "run_stale"]

_LEASE = 3600  # seconds; nothing renews it


class Takeover(NamedTuple):
    stale: Outcome
    successor: Outcome


def run(worker: Worker, job_id: int, *, db: object = None) -> Outcome:
    """Make one attempt at a job now, whatever its delay or backoff. Call it again for the retry."""
    with _connect(worker, db) as pool:
        return _perform(worker, _claim(worker, pool, job_id))


def run_stale(worker: Worker, job_id: int, *, db: object = None) -> Takeover:
    """Run a job as a worker that froze after its claim, and woke when a successor had run the job.

    Assert on the job's effect: a handler that writes outside the fence has it twice.
    """
    with _connect(worker, db) as pool:
        stale = _claim(worker, pool, job_id)
        if stale.claim.attempt >= stale.claim.max_attempts:
            raise Error(f"job {job_id} has no attempt left for a successor: raise its max_attempts")
        pool.query("SELECT fenceq.expire_lease(%s)", [job_id])
        successor = _perform(worker, _claim(worker, pool, job_id))
        return Takeover(_perform(worker, stale), successor)


def drain(worker: Worker, *, db: object = None, limit: int = 10_000) -> list[Outcome]:
    """Run the worker's jobs one by one until none is due, also those that they enqueue."""
    outcomes: list[Outcome] = []
    with _connect(worker, db) as pool:
        while attempt := _claim_next(worker, pool):
            outcomes.append(_perform(worker, attempt))
            if len(outcomes) > limit:
                raise Error(f"jobs are still due after {limit} attempts: does one keep enqueueing another?")
    return outcomes


def clear(worker: Worker, *, db: object = None) -> None:
    """Cancel every unfinished job in the worker's queues, without running it."""
    with _connect(worker, db) as pool:
        pool.query(
            """SELECT fenceq.cancel_jobs(ARRAY(
                SELECT id FROM fenceq.jobs WHERE queue = ANY (%s) AND finished_at IS NULL))""",
            [worker._resolved().queues],
        )


def expire_wait(worker: Worker, job_id: int, *, db: object = None) -> None:
    """Make the sleep or the timeout that a workflow is waiting in run out now."""
    with _connect(worker, db) as pool:
        if not pool.query("SELECT fenceq.expire_wait(%s)", [job_id])[0][0]:
            raise Error(f"job {job_id} is not waiting for a time")


@contextmanager
def _connect(worker: Worker, db: object) -> Iterator[Pool]:
    url = worker._settings.url
    if isinstance(db, str):
        url = db
    elif db is not None:
        info = driver(db).info
        url = make_conninfo(info.dsn, password=info.password or None)
    with closing(Pool(url, size=2, lease=0)) as pool:
        yield pool


def _claim(worker: Worker, pool: Pool, job_id: int) -> Attempt:
    found = pool.query("SELECT kind, state FROM fenceq.get_job(%s)", [job_id])
    if not found:
        raise Error(f"there is no job {job_id}: has its transaction committed?")
    kind, state = found[0]
    if kind not in worker._handlers:
        raise Error(f"job {job_id} is of kind {kind!r}, for which the worker has no handler")
    if state == "pending":
        pool.query("SELECT fenceq.retry_job(%s)", [job_id])
    if attempt := _try_claim(pool, "job_id => %s", [job_id]):
        return attempt
    reason = "its queue is paused or at a limit" if state == "pending" else f"it is {state}"
    raise Error(f"job {job_id} cannot run: {reason}")


def _claim_next(worker: Worker, pool: Pool) -> Attempt | None:
    for queue in worker._resolved().queues:
        if attempt := _try_claim(pool, "queue => %s, kinds => %s", [queue, list(worker._handlers)]):
            return attempt
    return None


def _try_claim(pool: Pool, arguments: str, params: list[object]) -> Attempt | None:
    sql = f"SELECT {CLAIM_COLUMNS} FROM fenceq.claim_job('fenceq.testing', lease => '{_LEASE} s', {arguments})"
    rows = pool.query(sql, params)
    return Attempt(Claim(*rows[0]), pool, _LEASE, time.monotonic()) if rows else None


def _perform(worker: Worker, attempt: Attempt) -> Outcome:
    return perform(attempt, worker._handlers[attempt.claim.kind]) or finish_alone(attempt)
