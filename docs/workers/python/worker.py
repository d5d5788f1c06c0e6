"""A fenceq worker on psycopg 3, to copy. It runs one job at a time: see docs/languages.md."""

import os
import re
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import psycopg
from psycopg.types.json import Jsonb

Connection = psycopg.Connection[tuple[Any, ...]]

LEASE = timedelta(seconds=float(os.environ.get("LEASE_SECONDS", "30")))
POLL = float(os.environ.get("POLL_SECONDS", "1"))
OWNER = f"python@{socket.gethostname()}:{os.getpid()}"

shutdown = threading.Event()
wake = threading.Event()


class Shutdown(Exception):
    """The process was asked to stop."""


@dataclass
class Job:
    """One claim of a job. Its epoch is never replaced."""

    db: Connection
    id: int
    epoch: int
    kind: str
    args: Any
    last_checkpoint: Any
    renewal_error: psycopg.Error | None = None

    def check(self) -> None:
        """Raise if the work should stop. This saves effort; safety comes from the fence."""
        if self.renewal_error:
            raise self.renewal_error
        if shutdown.is_set():
            raise Shutdown

    @contextmanager
    def checkpoint(self, state: Any) -> Iterator[Connection]:
        with self.db.transaction():
            self.db.execute("SELECT fenceq.checkpoint_job(%s, %s, %s)", [self.id, self.epoch, Jsonb(state)])
            yield self.db

    @contextmanager
    def finish(self) -> Iterator[Connection]:
        with self.db.transaction():
            self.db.execute("SELECT fenceq.finish_job(%s, %s)", [self.id, self.epoch])
            yield self.db


def import_batch(job: Job) -> None:
    """The example handler. A handler ends with job.finish(), or raises."""
    batch, folder = job.args["id"], Path(job.args["folder"])
    for part in range(job.last_checkpoint or 0, job.args["parts"]):
        amount = await_amount(job, folder / str(part))
        with job.checkpoint(part + 1) as tx:
            tx.execute("INSERT INTO batch_parts VALUES (%s, %s, %s)", [batch, part, amount])
    amount = await_amount(job, folder / "total")  # slow work, with no transaction open
    with job.finish() as tx:
        tx.execute("INSERT INTO batch_totals VALUES (%s, %s)", [batch, amount])


def await_amount(job: Job, file: Path) -> int:
    while not file.exists():
        job.check()
        time.sleep(0.05)
    text = file.read_text().strip()
    if not re.fullmatch("[0-9]+", text):
        raise ValueError(f"not an amount: {text}")
    return int(text)


HANDLERS: dict[str, Callable[[Job], None]] = {"import_batch": import_batch}


@contextmanager
def renewing(job: Job, side: Connection) -> Iterator[None]:
    """Renew on a second connection, so that a renewal never joins the handler's transaction."""
    over = threading.Event()

    def renew() -> None:
        try:
            while not over.wait(LEASE.total_seconds() / 3):
                side.execute("SELECT fenceq.renew_job(%s, %s)", [job.id, job.epoch])
        except psycopg.Error as error:
            job.renewal_error = error

    thread = threading.Thread(target=renew)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def work(job: Job, side: Connection) -> None:
    try:
        try:
            with renewing(job, side):
                HANDLERS[job.kind](job)
        except Shutdown:
            job.db.execute("SELECT fenceq.release_job(%s, %s)", [job.id, job.epoch])
        except Exception as error:
            # PostgreSQL's text holds neither NUL nor a lone surrogate.
            text = f"{type(error).__name__}: {error}".replace("\0", "\ufffd").encode(errors="replace").decode()
            # If the error was a lost lease, the fence refuses this too.
            job.db.execute("SELECT fenceq.fail_job(%s, %s, %s)", [job.id, job.epoch, text])
    except psycopg.Error as error:
        if error.sqlstate == "QF001":
            print(f"job {job.id}: lease lost: {error.diag.message_detail}", file=sys.stderr)
        elif error.sqlstate != "QF002":  # QF002: our own finish has committed
            raise


def listen(side: Connection) -> None:
    try:
        for note in side.notifies():
            if note.payload == "default":
                wake.set()
    finally:
        wake.set()


def await_signal(signals: set[signal.Signals]) -> None:
    signal.sigwait(signals)
    shutdown.set()
    wake.set()


def main() -> None:
    # A thread takes the signals, because Event.set can deadlock inside a signal handler.
    signals = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    threading.Thread(target=await_signal, args=[signals], daemon=True).start()

    # Without autocommit, psycopg would leave each claim uncommitted.
    db, side, listener = (psycopg.connect(os.environ.get("DATABASE_URL", ""), autocommit=True) for _ in range(3))
    listener.execute("LISTEN fenceq")
    threading.Thread(target=listen, args=[listener], daemon=True).start()

    kinds = list(HANDLERS)
    maintain_at = 0.0
    with db, side:
        while not shutdown.is_set():
            if side.closed or listener.closed:
                sys.exit("a connection to the database broke")
            if time.monotonic() >= maintain_at:
                ((busy,),) = db.execute("SELECT bool_or(more) FROM fenceq.maintain()")
                maintain_at = time.monotonic() + (0 if busy else 60)
            claim = db.execute(
                "SELECT job_id, epoch, kind, args, checkpoint FROM fenceq.claim_job(%s, lease => %s, kinds => %s)",
                [OWNER, LEASE, kinds],
            ).fetchone()
            if claim:
                work(Job(db, *claim), side)
                continue
            ((due,),) = db.execute(
                "SELECT date_part('epoch', fenceq.next_due(kinds => %s) - clock_timestamp())", [kinds]
            )
            wake.wait(POLL if due is None else min(max(due, 0.05), POLL))
            wake.clear()


if __name__ == "__main__":
    main()
