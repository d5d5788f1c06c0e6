"""What a handler gets."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, TypeVar, overload

from ._adapters import Connection
from ._attempt import Attempt, Write
from ._codec import dumps, dumps_or_null, loads
from ._errors import TransactionError

A = TypeVar("A")
D = TypeVar("D")


class Job(Generic[A]):
    """One attempt at a job."""

    def __init__(self, attempt: Attempt, args: A) -> None:
        claim = attempt.claim
        self._attempt = attempt
        self.args = args
        self.id = claim.id
        self.epoch = claim.epoch
        self.kind = claim.kind
        self.queue = claim.queue
        self.max_attempts = claim.max_attempts
        self.parent_id = claim.parent_id

    @property
    def attempt(self) -> int:
        """The number of this attempt, from 1. A saved step sets it back to 1."""
        return self._attempt.number

    @property
    def metadata(self) -> dict[str, Any]:
        metadata: dict[str, Any] = loads(dict, self._attempt.claim.metadata, "metadata")
        return metadata

    @property
    def last_checkpoint(self) -> Any:
        """The latest committed checkpoint as plain JSON, or None."""
        return loads(Any, self._attempt.checkpoint, "checkpoint")

    def check(self) -> None:
        """Raise LeaseLost or Shutdown if the work should stop. This saves effort; safety comes from the fence."""
        self._attempt.check()

    @overload
    def finish(self, db: None = None, *, result: object = None) -> AbstractContextManager[Connection]: ...
    @overload
    def finish(self, db: D, *, result: object = None) -> AbstractContextManager[D]: ...
    def finish(self, db: object = None, *, result: object = None) -> AbstractContextManager[Any]:
        """Open a transaction in which the job ends as done, together with what the `with` block writes.

        `db` is a connection as for `Kind.enqueue`, outside any transaction. Without it, the block gets one of the
        worker's psycopg connections. If the lease is lost, this raises LeaseLost and the block does not run.
        If it raises nothing, the transaction has committed.
        """
        self._attempt.unfinished = TransactionError("job.finish() does nothing unless it is used in a with statement")
        return self._finish(db, result)

    @contextmanager
    def _finish(self, db: object, result: object) -> Iterator[Any]:
        try:
            with self._attempt.write(db, Write(result=dumps_or_null(result))) as tx:
                yield tx
        except Exception as error:
            self._attempt.unfinished = error
            raise

    @overload
    def checkpoint(self, state: object, db: None = None) -> AbstractContextManager[Connection]: ...
    @overload
    def checkpoint(self, state: object, db: D) -> AbstractContextManager[D]: ...
    def checkpoint(self, state: object, db: object = None) -> AbstractContextManager[Any]:
        """Like `finish`, but the job goes on. Later attempts find `state` in `last_checkpoint`."""
        write, before = Write(checkpoint=dumps(state)), self._attempt.unfinished
        self._attempt.unfinished = before or TransactionError(
            "job.checkpoint() does nothing unless it is used in a with statement"
        )
        return self._checkpoint(db, write, before)

    @contextmanager
    def _checkpoint(self, db: object, write: Write, unfinished: BaseException | None) -> Iterator[Any]:
        self._attempt.unfinished = unfinished
        with self._attempt.write(db, write) as tx:
            yield tx
