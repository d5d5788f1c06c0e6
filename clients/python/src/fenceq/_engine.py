"""The threads and connections of one run of a worker, from its start to its drained end."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from queue import SimpleQueue

from . import _chores
from ._adapters import after_job
from ._attempt import Attempt, Claim
from ._claimer import Claimer, Settings
from ._doubts import Doubts
from ._errors import Shutdown
from ._finisher import BATCH, Finisher
from ._links import Link, Pool, SharedLink
from ._migrate import require_schema
from ._outcome import Handler, Outcome, perform, record
from ._reporter import Reporter

log = logging.getLogger("fenceq")

_LAST_WAIT = 2  # seconds, for each step of a shutdown that follows the grace


class Engine:
    def __init__(
        self,
        settings: Settings,
        handlers: Mapping[str, Handler],
        on_end: Callable[[Outcome], None] | None,
        stop: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._handlers = handlers
        self._on_end = on_end
        self._stop = stop
        self.failure: BaseException | None = None  # that ended one of the engine's threads

        self._closed = threading.Event()
        self._attempts: set[Attempt] = set()  # claimed, and not yet settled
        self._pool = Pool(settings.url, settings.connections, settings.lease)
        self._links: list[Link] = []
        self._threads: list[threading.Thread] = []
        self._claiming: list[threading.Thread] = []
        self._ready: dict[str, SimpleQueue[Attempt | None]] = {queue: SimpleQueue() for queue in settings.queues}
        self._claimers: dict[str, Claimer] = {}
        self._finisher = Finisher(self._link(), self._settle, self._closed)
        self._doubts = Doubts()
        self._chores_link = self._link(SharedLink)
        self._reporter = Reporter(settings, list(handlers), self._chores_link, self._running)
        self._reporting: threading.Thread | None = None

    def start(self) -> None:
        settings = self._settings
        with self._pool.borrow() as link:
            require_schema(link.connection())
        for queue in settings.queues:
            self._claimers[queue] = Claimer(settings, queue, list(self._handlers), self._link())
        tried_to_listen = threading.Event()
        chores: dict[str, Callable[[], float | None]] = {
            "renew leases": partial(_chores.renew, self._link(), self._attempts, settings.lease, self._doubts),
            "listen": partial(_chores.listen, self._link(), self._claimers, self._doubts, tried_to_listen),
            "fire schedules and prune": _chores.Housekeeper(self._chores_link).run,
            "time calls": self._cut_overdue_calls,
        }
        for what, chore in chores.items():
            self._threads.append(self._spawn(what, partial(_chores.repeat, what, chore, self._closed)))
        self._threads.append(self._spawn("finish", self._finisher.run))
        self._reporting = self._spawn("report", self._reporter.run)
        self._threads.append(self._reporting)
        tried_to_listen.wait(5)  # a job claimed before that could miss its notice, and would be in doubt
        for claimer in self._claimers.values():
            for _ in range(settings.concurrency):
                self._spawn("handler", partial(self._work, claimer))
            self._claiming.append(self._spawn("claim", partial(claimer.run, self._dispatch)))

    def drain(self, hurry: Callable[[], bool]) -> None:
        """Stop claiming, give handlers their grace, and hand back the jobs of those that are still running."""
        for claimer in self._claimers.values():
            claimer.stop()
        self._reporter.draining.set()
        self._await_settled(self._settings.grace, hurry)
        for attempt in self._attempts.copy():
            attempt.interruption = attempt.interruption or Shutdown("the worker is stopping")
        self._await_settled(_LAST_WAIT)
        # A thread cannot be killed. Once its job is handed back, the fence refuses whatever it writes.
        for attempt in self._attempts.copy():
            self._spawn("hand back", partial(self._hand_back, attempt))
        self._await_settled(_LAST_WAIT)

    def close(self) -> None:
        self._reporter.draining.set()
        self._reporter.drained.set()
        if self._reporting:
            self._reporting.join(1)
        self._closed.set()
        for queue, claimer in self._claimers.items():
            claimer.stop()
            for _ in range(self._settings.concurrency):
                self._ready[queue].put(None)
        deadline = time.monotonic() + _LAST_WAIT
        for thread in self._threads + self._claiming:
            while thread.is_alive() and time.monotonic() < deadline:
                self._doubts.news.set()  # which the renewing thread waits for
                for link in self._links:
                    link.cut()
                thread.join(0.02)
        if not any(thread.is_alive() for thread in self._threads + self._claiming):
            for link in self._links:
                link.close()
        self._pool.close()

    def _link(self, sort: type[Link] = Link) -> Link:
        self._links.append(sort(self._settings.url, timeout=max(min(self._settings.lease / 3, 30), 5)))
        return self._links[-1]

    def _running(self) -> int:
        return sum(claimer.running for claimer in self._claimers.values())

    def _cut_overdue_calls(self) -> float:
        for link in self._links + self._pool.links:
            link.cut_if_overdue()
        return 0.5

    def _spawn(self, name: str, target: Callable[[], None]) -> threading.Thread:
        def run() -> None:
            try:
                target()
            except BaseException as error:
                self.failure = self.failure or error
                self._stop()

        thread = threading.Thread(target=run, name=f"fenceq: {name}", daemon=True)
        thread.start()
        return thread

    def _dispatch(self, claims: list[Claim], claimed_at: float) -> None:
        for claim in claims:
            attempt = Attempt(claim, self._pool, self._settings.lease, claimed_at)
            self._attempts.add(attempt)
            if self._doubts.concern(attempt):  # the notice has overtaken the claim's answer
                self._doubts.news.set()
            self._ready[claim.queue].put(attempt)
        while self._finisher.waiting.qsize() > BATCH and not self._closed.wait(0.005):
            pass  # claim no faster than jobs are finished

    def _work(self, claimer: Claimer) -> None:
        while attempt := self._ready[claimer.queue].get():
            if ended := perform(attempt, self._handlers[attempt.claim.kind]):
                self._settle(attempt, ended)
            else:
                self._finisher.waiting.put(attempt)
            try:
                after_job()
            except Exception:
                log.exception("cannot close Django's connections")
            claimer.free(attempt.claim)

    def _hand_back(self, attempt: Attempt) -> None:
        attempt.interruption = attempt.interruption or Shutdown("the worker is stopping")
        self._settle(attempt, record(attempt, attempt.interruption))

    def _settle(self, attempt: Attempt, ended: Outcome) -> None:
        try:
            self._attempts.remove(attempt)
        except KeyError:
            return  # it was handed back while its handler ran
        if ended.status == "lost":
            log.warning("%s", ended.error)
        elif ended.error is not None and ended.status != "released":
            log.error("job %d (%s) raised, and is %s", ended.job_id, ended.kind, ended.status, exc_info=ended.error)
        if self._on_end:
            try:
                self._on_end(ended)
            except Exception:
                log.exception("on_end raised for job %d", ended.job_id)

    def _await_settled(self, seconds: float, hurry: Callable[[], bool] = lambda: False) -> None:
        deadline = time.monotonic() + seconds
        while any(thread.is_alive() for thread in self._claiming) or self._attempts:
            if time.monotonic() >= deadline or hurry():
                return
            time.sleep(0.01)
