"""The package's exceptions, and what PostgreSQL's errors mean."""

import psycopg

from ._codec import Duration, seconds


class Error(Exception):
    """The base of the errors that fenceq raises. Errors of the database arrive as `psycopg.Error`."""


class LeaseLost(Error):
    """This worker no longer holds the job, and can commit nothing more for it. Let the error pass.

    `verdict` is the fence's, or `rewound` after a failover, or `unsettled` if a COMMIT's fate is unknown.
    """

    def __init__(self, job_id: int, verdict: str) -> None:
        super().__init__(job_id, verdict)
        self.job_id = job_id
        self.verdict = verdict

    def __str__(self) -> str:
        return f"job {self.job_id}: lease lost: {self.verdict}"


class TransactionError(Error):
    """A fenced write did not have its transaction to itself, from BEGIN to COMMIT."""


class Shutdown(Error):
    """Raised by `job.check()` when the worker's grace is over. The job is handed back at no cost in attempts."""


class Suspended(BaseException):
    """Unwinds a handler whose job has begun to wait. `except Exception` does not catch it."""


class Permanent(Exception):
    """Raise this in a handler to fail the job for good."""


class Retry(Exception):
    """Raise this in a handler to fail the attempt, and choose the delay before the next."""

    def __init__(self, message: str, *, after: Duration) -> None:
        super().__init__(message)
        self.after = seconds("after", after)


class Snooze(Exception):
    """Raise this in a handler to run the job again after `delay`, at no cost in attempts."""

    def __init__(self, delay: Duration) -> None:
        super().__init__(delay)
        self.delay = seconds("delay", delay)


def driver_error(error: BaseException | None) -> psycopg.Error | None:
    """Return psycopg's error, which Django and SQLAlchemy wrap in their own."""
    while error is not None and not isinstance(error, psycopg.Error):
        error = error.__cause__
    return error


def is_transient(error: BaseException) -> bool:
    """Say whether the same call may succeed later, on a new connection."""
    cause = driver_error(error)
    if cause is None:
        return False
    if cause.sqlstate is None:
        return isinstance(cause, psycopg.OperationalError | psycopg.InterfaceError)
    # The connection, a demoted primary, timeouts, a conflict, resources, a shutdown, the server's system.
    return cause.sqlstate.startswith(("08", "25006", "25P03", "25P04", "55P03", "40", "53", "57", "58"))


def refusal(error: BaseException) -> str | None:
    """Return the verdict, if the error is the fence's refusal."""
    if isinstance(error, psycopg.Error) and error.sqlstate in ("QF001", "QF002"):
        return error.diag.message_detail
    return None
