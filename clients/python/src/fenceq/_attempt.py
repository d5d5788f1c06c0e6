"""One claim of a job: what it has committed, and its fenced transactions."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import psycopg

from ._adapters import Row, adapter, driver, query
from ._errors import Error, LeaseLost, Suspended, TransactionError, is_transient, refusal
from ._links import Pool, backoff
from ._psycopg import in_transaction


class Claim(NamedTuple):
    """JSON stays text until the handler's thread reads it, so that one bad job cannot spoil a batch."""

    id: int
    epoch: int
    kind: str
    queue: str
    args: str
    metadata: str
    checkpoint: str | None
    attempt: int
    max_attempts: int
    steps: int
    parent_id: int | None
    suspect: bool
    priority: int
    run_at: str


CLAIM_COLUMNS = """job_id, epoch, kind, queue, args::text, metadata::text, checkpoint::text, attempt, max_attempts,
    steps, parent_id, suspect, priority, to_json(run_at) #>> '{}'"""


@dataclass
class Write:
    """What a fenced transaction stores: a checkpoint, a step, or with neither the job's end."""

    checkpoint: str | None = None
    step: str | None = None
    result: str | None = None


class Attempt:
    def __init__(self, claim: Claim, pool: Pool, lease: float, claimed_at: float) -> None:
        self.claim = claim
        self.pool = pool
        self.lease = lease
        self.renewed_at = claimed_at
        self.heard_at = claimed_at  # when the database last said that the claim stands

        self.ended: Literal["done", "suspended"] | None = None
        self.lost: LeaseLost | None = None  # forbids every further write
        self.interruption: Error | None = None  # what check raises; the fence still judges each write
        self.unfinished: BaseException | None = None  # why the worker must not finish the job if the handler returns
        self.result: str | None = None

        self.checkpoint = claim.checkpoint
        self.checkpointed = False
        self.steps = claim.steps
        self.earlier_steps: dict[str, Row] | None = None
        self.step_names: set[str] = set()
        self._turn = threading.Lock()

    @property
    def number(self) -> int:
        return 1 if self.steps > self.claim.steps else self.claim.attempt

    @property
    def progressed(self) -> bool:
        return self.checkpointed or self.steps > self.claim.steps

    def check(self) -> None:
        error = self.lost or self.interruption
        if error is None and time.monotonic() > self.heard_at + self.lease:
            error = self.interruption = LeaseLost(self.claim.id, "not renewed in time")
        if error is not None and self.ended is None:
            self.unfinished = error
            raise error

    def lose(self, verdict: str) -> LeaseLost:
        """The first loss counts, unless `unsettled` follows, which says that a write may have landed."""
        if not self.lost or verdict == "unsettled":
            self.lost = LeaseLost(self.claim.id, verdict)
        return self.lost

    def call(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        """Make a repeatable call whose first parameters are the claim. A refusal raises LeaseLost."""
        try:
            return self.pool.query(sql, [self.claim.id, self.claim.epoch, *params])
        except psycopg.Error as error:
            if verdict := refusal(error):
                raise self.lose(verdict) from None
            raise

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Refuse to go on unless the attempt may write now."""
        if self.ended == "suspended":
            raise Suspended
        if self.ended == "done":
            raise Error(f"job {self.claim.id} is finished already")
        if self.lost:
            raise self.lost
        if not self._turn.acquire(blocking=False):
            raise TransactionError("a job makes one finish, checkpoint, step or wait at a time: they cannot nest")
        try:
            yield
        finally:
            self._turn.release()

    @contextmanager
    def write(self, db: object, write: Write) -> Iterator[Any]:
        """Run the block as BEGIN, the fence, the block, COMMIT. With no `db`, borrow a connection."""
        with self.turn():
            committing = False
            try:
                with ExitStack() as transaction:
                    tx, xid = self._open(transaction, db, write)
                    try:
                        yield tx
                    except psycopg.Rollback as error:  # psycopg would swallow it
                        raise TransactionError("the fenced transaction was rolled back") from error
                    _require_intact(tx, xid)
                    committing = True
            except Exception as error:
                if not committing or not self._landed(write):
                    raise
                self._note(write)
                if not is_transient(error):
                    raise  # from a hook that ran after the commit
            else:
                self._note(write)

    def _open(self, transaction: ExitStack, db: object, write: Write) -> tuple[Any, str]:
        """Begin and pass the fence. The handler's block has not run yet, so this can be repeated."""
        deadline, failures = time.monotonic() + self.pool.patience, 0
        while True:
            try:
                with ExitStack() as opened:
                    tx = db if db is not None else opened.enter_context(self.pool.borrow()).connection()
                    _begin(opened, tx)
                    xid = self._fence(tx, write)
                    transaction.push(opened.pop_all())
                    return tx, xid
            except Exception as error:
                if verdict := refusal(error):
                    raise self.lose(verdict) from None
                hopeless = isinstance(db, psycopg.Connection) and db.closed
                if hopeless or not is_transient(error) or time.monotonic() > deadline:
                    raise
            failures += 1
            time.sleep(backoff(failures))

    def _fence(self, tx: object, write: Write) -> str:
        """Call the fence, and return the id of its transaction."""
        self.require_progress(tx, count_steps=write.step is None)  # save_step counts them itself
        params: list[object]
        if write.step is not None:
            call, params = "save_step(%s, %s, %s, %s, %s)", [write.step, write.result, self.steps]
        elif write.checkpoint is not None:
            call, params = "checkpoint_job(%s, %s, %s)", [write.checkpoint]
        else:
            call, params = "finish_job(%s, %s, %s)", [write.result]
        sql = f"SELECT pg_current_xact_id()::text FROM fenceq.{call}"
        return str(query(tx, sql, [self.claim.id, self.claim.epoch, *params])[0][0])

    def require_progress(self, tx: object = None, *, count_steps: bool = True) -> None:
        """Give the job up if a failover has kept this claim and lost its later commits."""
        checkpoint = self.checkpoint if self.checkpointed else None
        steps = self.steps if count_steps and self.steps > self.claim.steps else None
        if checkpoint is None and steps is None:
            return
        sql = """SELECT cardinality(fenceq.find_rewound(
            ARRAY[%s::bigint], ARRAY[%s::bigint], ARRAY[%s::jsonb], ARRAY[%s::int]))"""
        params = [self.claim.id, self.claim.epoch, checkpoint, steps]
        if (self.pool.query(sql, params) if tx is None else query(tx, sql, params))[0][0]:
            raise self.lose("rewound")

    def _landed(self, write: Write) -> bool:
        """Find out whether a COMMIT took effect. Give the job up if that cannot be known."""
        sql = """SELECT verdict, checkpoint IS NOT DISTINCT FROM before, checkpoint IS NOT DISTINCT FROM after
            FROM fenceq.check_job(%s, %s), (VALUES (%s::jsonb, %s::jsonb)) AS known (before, after)"""
        try:
            ((verdict, is_before, is_after),) = self.call(sql, [self.checkpoint, write.checkpoint])
            if verdict == "accepted" and write.step is not None:
                return bool(self.call("SELECT 1 FROM fenceq.get_steps(%s, %s) WHERE step = %s", [write.step]))
        except (psycopg.Error, LeaseLost) as error:
            raise self.lose("unsettled") from error
        if write.step is None and write.checkpoint is None and verdict != "unknown":
            if verdict not in ("finished", "accepted"):
                raise self.lose(verdict)
            return bool(verdict == "finished")
        if verdict != "accepted" or is_before == is_after:
            raise self.lose("unsettled")
        return bool(is_after)

    def _note(self, write: Write) -> None:
        if write.step is not None:
            self.steps += 1
        elif write.checkpoint is not None:
            self.checkpoint, self.checkpointed = write.checkpoint, True
        else:
            self.ended = "done"


def _begin(stack: ExitStack, db: object) -> None:
    library = adapter(db)
    if library.in_transaction(db):
        raise TransactionError(
            "a fenced write must open its own transaction, and this connection is in one: "
            "commit or roll back first, and do not share a connection between handlers"
        )
    stack.enter_context(library.begin(db))
    connection = driver(db)
    if connection.autocommit and not in_transaction(connection):
        raise TransactionError("a fenced write needs a transaction, and this connection is set to AUTOCOMMIT")


def _require_intact(tx: object, xid: str) -> None:
    """COMMIT reports no error for a transaction that has failed or ended, so look before it."""
    try:
        ((current,),) = query(tx, "SELECT pg_current_xact_id_if_assigned()::text")
    except Exception as error:
        if is_transient(error):
            raise
        raise TransactionError(
            "the fenced transaction has failed or ended inside its block, as when an error is caught and not raised"
        ) from error
    if current != xid:
        raise TransactionError("the fenced transaction was committed or rolled back inside its block")
