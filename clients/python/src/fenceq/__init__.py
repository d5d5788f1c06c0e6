"""A job queue for PostgreSQL whose writes are fenced.

Define a `Kind`, enqueue it in your own transaction, and give a `Worker` a handler for it. What the handler writes
inside `with job.finish()` commits only if the worker still holds the job. `fenceq.workflow` adds steps and waits,
and `fenceq.testing` runs handlers in tests.
"""

from ._errors import Error, LeaseLost, Permanent, Retry, Shutdown, Snooze, TransactionError
from ._job import Job
from ._kind import Enqueued, Kind, Options, Request, enqueue_many
from ._migrate import migrate
from ._outcome import Outcome
from ._worker import Worker

__all__ = [
    "Enqueued",
    "Error",
    "Job",
    "Kind",
    "LeaseLost",
    "Options",
    "Outcome",
    "Permanent",
    "Request",
    "Retry",
    "Shutdown",
    "Snooze",
    "TransactionError",
    "Worker",
    "enqueue_many",
    "migrate",
]
