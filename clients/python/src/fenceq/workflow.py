"""Steps and waits.

A workflow is a handler that runs again from the top after each wait or crash. A step that is saved returns its
stored result and does not run again. Steps are matched by name, so each step of a job needs a name of its own.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, overload

import psycopg

from ._adapters import Connection, Row, query
from ._attempt import Attempt, Write
from ._codec import Duration, dumps, dumps_as, interval, loads
from ._errors import Error, LeaseLost, Suspended, is_transient
from ._job import Job

__all__ = ["Progress", "Signal", "Suspended", "Timeout", "call", "sleep", "wait_for_children", "write"]

T = TypeVar("T")
D = TypeVar("D")


class Timeout(Error):
    """A wait ran out of time. A replay raises it again at the same place."""


@dataclass(frozen=True)
class Progress:
    """How many of a job's children are in each state."""

    unfinished: int
    done: int
    failed: int
    cancelled: int


@overload
def write(job: Job[Any], name: str, work: Callable[[Connection], T], *, returns: type[T] | None = None) -> T: ...
@overload
def write(job: Job[Any], name: str, work: Callable[[D], T], db: D, *, returns: type[T] | None = None) -> T: ...
def write(job: Job[Any], name: str, work: Callable[[Any], T], db: object = None, *, returns: Any = None) -> Any:
    """Run `work` in a fenced transaction that also saves its result, so that its writes happen exactly once.

    `db` is as for `job.finish`. Name the result's type in `returns`, unless it is plain JSON.
    """
    with _step(job._attempt, name) as saved:
        if saved:
            return _decode(name, saved[0], returns)
        with job._attempt.write(db, Write(step=name)) as tx:
            result = _encode(name, work(tx), returns)
            if result is not None:
                sql = "SELECT fenceq.set_step_results(ARRAY[%s::bigint], ARRAY[%s::text], ARRAY[%s::jsonb])"
                query(tx, sql, [job.id, name, result])
        return _decode(name, result, returns)


def call(job: Job[Any], name: str, work: Callable[[str], T], *, returns: type[T] | None = None) -> T:
    """Run `work`, whose effect is outside the database, at least once, and save its result.

    It gets an idempotency key that is the same in every attempt.
    """
    attempt = job._attempt
    with _step(attempt, name) as saved:
        if saved:
            result = saved[0]
        else:
            ((key,),) = attempt.call("SELECT fenceq.step_key(%s, %s, %s)", [name])
            result = _encode(name, work(key), returns)
            with attempt.write(None, Write(step=name, result=result)):
                pass
    value: T = _decode(name, result, returns)
    return value


def sleep(job: Job[Any], name: str, duration: Duration) -> None:
    """Wait for `duration`. Meanwhile the job holds no thread and no lease."""
    _wait(job._attempt, name, "await_timer(%s, %s, %s, %s)", interval("duration", duration))


def wait_for_children(job: Job[Any], name: str, *, timeout: Duration | None = None) -> Progress:
    """Wait until every job that was enqueued with `parent_id=job.id` has ended, or raise Timeout."""
    result = _wait(job._attempt, name, "await_children(%s, %s, %s, %s)", interval("timeout", timeout))
    progress: Progress = loads(Progress, result, "progress")
    return progress


class Signal(Generic[T]):
    """A message for a workflow: its name, and the type of its payload."""

    def __init__(self, name: str, payload: type[T]) -> None:
        self.name = name
        self.payload = payload

    def send(self, db: object, job_id: int, payload: T, *, unique_key: str | None = None) -> bool:
        """Send the signal in db's transaction. Return False if the job has ended, or has had that `unique_key`."""
        params = [job_id, self.name, dumps_as(self.payload, payload, "payload"), unique_key]
        return bool(query(db, "SELECT fenceq.send_signal(%s, %s, %s, %s)", params)[0][0])

    def wait(self, job: Job[Any], name: str, *, timeout: Duration | None = None) -> T:
        """Return the payload of the job's oldest unread signal. Wait for one if need be, or raise Timeout."""
        result = _wait(job._attempt, name, "await_signal(%s, %s, %s, %s, %s)", self.name, interval("timeout", timeout))
        payload: T = loads(self.payload, result, "payload")
        return payload


@contextmanager
def _step(attempt: Attempt, name: str) -> Iterator[Row | None]:
    """Yield the result and status of the step, if an earlier attempt has saved it."""
    with attempt.turn():
        attempt.check()
        if name in attempt.step_names:
            raise Error(f"this attempt has used the step name {name!r} before; each step needs a name of its own")
        if attempt.earlier_steps is None:
            sql = "SELECT step, result::text, status FROM fenceq.get_steps(%s, %s)"
            attempt.earlier_steps = {row[0]: row[1:] for row in attempt.call(sql)} if attempt.claim.steps else {}
        attempt.step_names.add(name)
    try:
        yield attempt.earlier_steps.get(name)
    except Exception:
        attempt.step_names.discard(name)  # the handler may try the step again
        raise


def _wait(attempt: Attempt, name: str, function: str, *params: object) -> str | None:
    with _step(attempt, name) as saved:
        result, status = saved or _begin_wait(attempt, function, [name, *params])
    if status == "timed_out":
        raise Timeout(f"the wait {name!r} ran out of time")
    return None if result is None else str(result)


def _begin_wait(attempt: Attempt, function: str, params: list[object]) -> Row:
    with attempt.turn():
        attempt.require_progress()  # children that a failover has lost would count as ended
        try:
            (answer,) = attempt.call(f"SELECT result::text, status FROM fenceq.{function}", params)
        except LeaseLost as lost:
            if lost.verdict != "released":
                raise
            answer = (None, "suspended")  # by an earlier try, whose answer was lost
        except psycopg.Error as error:
            if is_transient(error):
                raise attempt.lose("a wait got no answer") from error
            raise
        if answer[1] == "suspended":
            attempt.ended = "suspended"
            raise Suspended
        attempt.steps += 1
        return answer


def _encode(name: str, value: object, shape: Any) -> str | None:
    if shape is not None:
        return dumps_as(shape, value, f"the result of step {name!r}")
    text = dumps(value)
    if loads(Any, text, name) != value:
        raise TypeError(f"the {type(value).__name__} from step {name!r} is not plain JSON: name its type in returns=")
    return None if value is None else text


def _decode(name: str, text: str | None, shape: Any) -> Any:
    """The first run decodes its result too, so that it goes on with the same value as a replay."""
    if text is not None:  # jsonb does not keep the order of keys, and a handler may loop over them
        text = json.dumps(json.loads(text), sort_keys=True)
    return loads(Any if shape is None else shape, text, f"the result of step {name!r}")
