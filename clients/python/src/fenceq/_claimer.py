"""Claiming the jobs of one queue, for the threads that run them."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import psycopg

from ._attempt import CLAIM_COLUMNS, Claim
from ._codec import interval
from ._errors import is_transient
from ._links import Link, backoff

log = logging.getLogger("fenceq")

_CLAIM = f"""SELECT {CLAIM_COLUMNS} FROM fenceq.claim_jobs(%s, %s, %s, %s, max_jobs => %s, max_suspects => %s,
    after_priority => %s, after_run_at => %s, after_id => %s)"""
_NEXT_DUE = "SELECT date_part('epoch', fenceq.next_due(%s, %s) - clock_timestamp())"


@dataclass(frozen=True)
class Settings:
    url: str
    name: str
    version: str
    queues: list[str]
    concurrency: int
    connections: int
    lease: float
    poll: float
    grace: float


class Claimer:
    def __init__(self, settings: Settings, queue: str, kinds: list[str], link: Link) -> None:
        self.queue = queue
        self._settings = settings
        self._kinds = kinds
        self._link = link
        self._stopping = False
        self._news = threading.Event()
        self._room = threading.Condition(threading.Lock())
        self._running = 0

        self._position: Claim | None = None  # the last job of a full claim, after which the next may resume
        self._head_due = 0.0
        # A suspect may be what killed its last worker, so one runs at a time, until it ends or has outlived a lease.
        self._suspect: Claim | None = None
        self._suspect_until = 0.0

    @property
    def running(self) -> int:
        return self._running

    def wake(self) -> None:
        self._news.set()

    def stop(self) -> None:
        with self._room:
            self._stopping = True
            self._room.notify()
        self.wake()

    def free(self, claim: Claim) -> None:
        """Take back the slot of a handler that has returned."""
        with self._room:
            self._running -= 1
            self._room.notify()
            if claim is self._suspect:
                self._suspect = None

    def run(self, start: Callable[[list[Claim], float], None]) -> None:
        """Claim until stopped. Raise if the first claim is refused, as for a bad setting or a lack of access."""
        failures, proven = 0, False
        while wanted := self._await_room():
            self._news.clear()
            try:
                sent, resumed = time.monotonic(), self._position is not None and time.monotonic() < self._head_due
                claims = self._claim(wanted, self._position if resumed else None)
                proven, failures = True, 0
                start(claims, sent)
                if len(claims) < wanted and not resumed:
                    self._await_work()
            except psycopg.Error as error:
                if not proven and not is_transient(error):
                    raise
                failures += 1
                log.warning("cannot claim from queue %r: %s", self.queue, error)
                self._news.wait(backoff(failures))

    def _await_room(self) -> int:
        with self._room:
            self._room.wait_for(lambda: self._stopping or self._running < self._settings.concurrency)
            return 0 if self._stopping else min(self._settings.concurrency - self._running, 10_000)

    def _claim(self, wanted: int, after: Claim | None) -> list[Claim]:
        settings, sent = self._settings, time.monotonic()
        suspects = 0 if self._suspect and sent < self._suspect_until else 1
        position = (after.priority, after.run_at, after.id) if after else (None, None, None)
        params = [settings.name, self.queue, interval("lease", settings.lease), self._kinds, wanted, suspects]
        claims = [Claim(*row) for row in self._link.query(_CLAIM, [*params, *position])]
        now = time.monotonic()
        if after is None:  # dead rows can make the head slow, so it gets about a twentieth of the time
            self._head_due = now + min(20 * (now - sent), 1)
        self._position = claims[-1] if len(claims) == wanted else None
        with self._room:
            self._running += len(claims)
            for claim in claims:
                if claim.suspect:
                    self._suspect, self._suspect_until = claim, now + settings.lease
        return claims

    def _await_work(self) -> None:
        if self._news.is_set() or self._stopping:
            return
        ((due,),) = self._link.query(_NEXT_DUE, [self.queue, self._kinds])
        poll = self._settings.poll
        self._news.wait(poll if due is None else min(max(due, 0.02), poll))
