"""Finishing, in batches, the jobs whose handlers just returned."""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

import psycopg

from ._attempt import Attempt
from ._errors import is_transient
from ._links import Link, backoff
from ._outcome import Outcome, finish_alone, outcome

BATCH = 1000


class Finisher:
    def __init__(self, link: Link, settle: Callable[[Attempt, Outcome], None], closed: threading.Event) -> None:
        self._link = link
        self._settle = settle
        self._closed = closed
        self.waiting: SimpleQueue[Attempt] = SimpleQueue()

    def run(self) -> None:
        fruitless = 0
        while not self._closed.is_set():
            batch = self._take()
            left = self._finish(batch) if batch else []
            for attempt in left:
                self.waiting.put(attempt)
            if left and len(left) == len(batch):
                self._closed.wait(backoff(fruitless))
                fruitless += 1
            else:
                fruitless = 0

    def _take(self) -> list[Attempt]:
        batch = []
        try:
            batch.append(self.waiting.get(timeout=0.1))
            while len(batch) < BATCH:
                batch.append(self.waiting.get_nowait())
        except Empty:
            pass
        return batch

    def _finish(self, batch: list[Attempt]) -> list[Attempt]:
        """Return the attempts that need another try."""
        results = [attempt.result for attempt in batch]
        try:
            verdicts = self._link.query(
                "SELECT verdict FROM fenceq.finish_jobs(%s, %s, %s::jsonb[])",
                [*claim_arrays(batch), results if any(results) else None],
            )
        except (psycopg.Error, UnicodeError) as error:
            if is_transient(error):
                return batch
            for attempt in batch:  # one result is refused, and must not fail the others
                self._settle(attempt, finish_alone(attempt))
            return []
        busy = []
        for attempt, (verdict,) in zip(batch, verdicts, strict=True):
            if verdict == "busy":
                busy.append(attempt)
            elif verdict in ("accepted", "finished"):  # finished: by an earlier try, whose answer was lost
                self._settle(attempt, outcome(attempt, "done"))
            else:
                self._settle(attempt, outcome(attempt, "lost", attempt.lose(verdict)))
        return busy


def claim_arrays(attempts: list[Attempt]) -> list[str]:
    """Return the ids and the epochs as array literals, which is several times faster than psycopg's lists."""
    ids = ",".join([str(attempt.claim.id) for attempt in attempts])
    epochs = ",".join([str(attempt.claim.epoch) for attempt in attempts])
    return [f"{{{ids}}}", f"{{{epochs}}}"]
