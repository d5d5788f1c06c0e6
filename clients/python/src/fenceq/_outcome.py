"""Running a handler, and recording how its attempt ended."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import psycopg

from ._attempt import Attempt, Write
from ._codec import dumps_or_null, interval
from ._errors import Error, LeaseLost, Permanent, Retry, Snooze, is_transient, refusal

Status = Literal["done", "retrying", "failed", "released", "suspended", "lost"]
Handler = Callable[[Attempt], object]


@dataclass(frozen=True)
class Outcome:
    """How an attempt ended. `error` is what its handler raised, or why its lease was lost."""

    job_id: int
    epoch: int
    kind: str
    status: Status
    error: BaseException | None = None


def outcome(attempt: Attempt, status: Status, error: BaseException | None = None) -> Outcome:
    return Outcome(attempt.claim.id, attempt.claim.epoch, attempt.claim.kind, status, error)


def perform(attempt: Attempt, handler: Handler) -> Outcome | None:
    """Run the handler. Return None if it has left the job for a batch to finish."""
    try:
        result = handler(attempt)
        if attempt.ended:
            return outcome(attempt, attempt.ended)
        if swallowed := attempt.lost or attempt.unfinished:
            return record(attempt, swallowed)
        attempt.result = dumps_or_null(result)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return record(attempt, error)
    return finish_alone(attempt) if attempt.progressed else None  # a batch does not look for lost progress


def finish_alone(attempt: Attempt) -> Outcome:
    try:
        with attempt.write(None, Write(result=attempt.result)):
            pass
    except Exception as error:
        return record(attempt, error)
    return outcome(attempt, "done")


def record(attempt: Attempt, error: BaseException) -> Outcome:
    """End an attempt that was stopped by `error`."""
    if attempt.ended:
        return outcome(attempt, attempt.ended, error if isinstance(error, Exception) else None)
    if attempt.lost:
        return outcome(attempt, "lost", attempt.lost)
    try:
        return outcome(attempt, _hand_back(attempt, error), error)
    except (psycopg.Error, Error) as failure:
        if refusal(failure) == "finished":  # the handler committed the fenced transaction itself
            return outcome(attempt, "done", error)
        if refusal(failure) == "released":  # by an earlier try, whose answer was lost
            return outcome(attempt, _expected_status(attempt, error), error)
        reason = refusal(failure) or f"its end could not be recorded: {failure}"
        return outcome(attempt, "lost", LeaseLost(attempt.claim.id, reason))


def _expected_status(attempt: Attempt, error: BaseException) -> Status:
    if isinstance(error, Snooze) or error is attempt.interruption:
        return "released"
    return "failed" if isinstance(error, Permanent) or attempt.number >= attempt.claim.max_attempts else "retrying"


def _hand_back(attempt: Attempt, error: BaseException) -> Status:
    claim = [attempt.claim.id, attempt.claim.epoch]
    try:
        if _expected_status(attempt, error) == "released":
            delay = interval("delay", error.delay if isinstance(error, Snooze) else 0)
            attempt.pool.query("SELECT fenceq.release_job(%s, %s, %s)", [*claim, delay])
            return "released"
        retry_in = interval("after", error.after) if isinstance(error, Retry) else None
        return _fail(attempt, _describe(error), retry_in, isinstance(error, Permanent))
    except psycopg.Error as failure:
        if refusal(failure) or is_transient(failure):
            raise
        # The delay is out of range, or the database's encoding lacks a character.
        text = f"{_describe(error)} ({failure.diag.message_primary})".encode("ascii", "backslashreplace").decode()
        return _fail(attempt, text, None, isinstance(error, Permanent))


def _fail(attempt: Attempt, text: str, retry_in: str | None, permanent: bool) -> Status:
    params = [attempt.claim.id, attempt.claim.epoch, text, retry_in, permanent]
    ((state,),) = attempt.pool.query("SELECT fenceq.fail_job(%s, %s, %s, %s, %s)", params)
    return "retrying" if state == "pending" else "failed"


def _describe(error: BaseException) -> str:
    try:
        text = f"{type(error).__name__}: {error}"
    except Exception:
        text = type(error).__name__
    # PostgreSQL's text holds neither NUL nor a lone surrogate.
    return text[:20_000].replace("\0", "\ufffd").encode(errors="replace").decode()
