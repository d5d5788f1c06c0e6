"""What a worker does beside claiming: it renews leases, listens for news, fires schedules and prunes."""

import logging
import threading
import time
from collections.abc import Callable, Mapping

import psycopg

from ._attempt import Attempt
from ._claimer import Claimer
from ._doubts import Doubts
from ._errors import LeaseLost
from ._finisher import claim_arrays
from ._links import Link, backoff

log = logging.getLogger("fenceq")

_LISTEN_FOR = 60  # seconds, and then see whether the connection still answers


def repeat(what: str, chore: Callable[[], float | None], closed: threading.Event) -> None:
    """Run a chore until the worker closes. The chore returns the pause before its next run, or None to end."""
    pause: float | None = 0
    failures = 0
    while pause is not None and not closed.wait(pause):
        try:
            pause, failures = chore(), 0
        except psycopg.Error as error:
            failures += 1
            pause = backoff(failures)
            if not closed.is_set():
                log.warning("cannot %s: %s", what, error)


def renew(link: Link, attempts: set[Attempt], lease: float, doubts: Doubts) -> float:
    """Renew each lease that is in doubt, or of which a third has passed. Then wait for the next."""
    doubts.news.clear()
    doubts.forget_old()
    now = time.monotonic()
    held = [each for each in attempts.copy() if not (each.ended or each.lost)]
    due = [each for each in held if now - each.renewed_at > lease / 3 or doubts.concern(each)]
    for first in range(0, len(due), 1000):
        batch, sent = due[first : first + 1000], time.monotonic()
        verdicts = link.query("SELECT verdict FROM fenceq.renew_jobs(%s, %s)", claim_arrays(batch))
        for attempt, (verdict,) in zip(batch, verdicts, strict=True):
            if verdict == "accepted":
                attempt.heard_at = attempt.renewed_at = sent
            elif verdict == "busy":  # most likely with the job's own write
                attempt.heard_at = sent
            else:
                attempt.interruption = attempt.interruption or LeaseLost(attempt.claim.id, verdict)
    unsettled = any(doubts.concern(each) for each in due)  # its row was locked
    if doubts.news.wait(min(lease / 12, 0.2) if unsettled else lease / 12):
        return min(lease / 12, 0.02)  # so that a cancel of many jobs leads to one renewal
    return 0


def listen(link: Link, claimers: Mapping[str, Claimer], doubts: Doubts, tried: threading.Event) -> float | None:
    """Hear of new jobs and of revoked ones. Polling and renewals cover for whatever this misses."""
    try:
        if link.query("SELECT pg_backend_pid()")[0][0] != link.connection().info.backend_pid:
            log.info("connected through a pooler, where LISTEN may not work: polling instead")
            link.close()
            return None
        if ("fenceq_revoked",) not in link.query("SELECT pg_listening_channels()"):
            link.query("LISTEN fenceq")
            link.query("LISTEN fenceq_revoked")
            doubts.note_listening()
    finally:
        tried.set()
    for claimer in claimers.values():
        claimer.wake()
    for notification in link.connection().notifies(timeout=_LISTEN_FOR):
        if notification.channel == "fenceq_revoked":
            doubts.note_notice(notification.payload)
        elif notification.payload in claimers:
            claimers[notification.payload].wake()
    return 0


class Housekeeper:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._maintain_at = 0.0

    def run(self) -> float:
        ((next_tick,),) = self._link.query("SELECT date_part('epoch', fenceq.fire_schedules())")
        if time.monotonic() >= self._maintain_at:
            self._maintain_at = time.monotonic() + 60
            if self._link.query("SELECT bool_or(more) FROM fenceq.maintain()")[0][0]:
                self._maintain_at = 0
                return 0
        return 1 if next_tick is None else min(max(float(next_tick), 0.01), 1)
