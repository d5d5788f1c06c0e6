"""The worker's row in the view workers."""

import logging
import threading
import uuid
from collections.abc import Callable

import psycopg

from ._claimer import Settings
from ._links import Link

log = logging.getLogger("fenceq")

_EVERY = 10  # seconds
_REPORT = """SELECT fenceq.report_worker(worker => %s, queues => %s, kinds => %s, version => %s,
    running => %s, concurrency => %s, instance => %s, stopped => %s)"""


class Reporter:
    def __init__(self, settings: Settings, kinds: list[str], link: Link, running: Callable[[], int]) -> None:
        self._settings = settings
        self._kinds = kinds
        self._link = link
        self._running = running
        self._instance = uuid.uuid4().hex
        self.draining = threading.Event()
        self.drained = threading.Event()

    def run(self) -> None:
        while not self.draining.is_set():
            self._report(self._running(), stopped=False)
            self.draining.wait(_EVERY)
        while not self.drained.is_set() and (running := self._running()):
            self._report(running, stopped=True)
            self.drained.wait(_EVERY)
        self._report(0, stopped=True)

    def _report(self, running: int, *, stopped: bool) -> None:
        settings = self._settings
        subject = [settings.name, settings.queues, self._kinds, settings.version or None]
        load = [running, settings.concurrency * len(settings.queues)]
        try:
            self._link.query(_REPORT, [*subject, *load, self._instance, stopped])
        except psycopg.Error as error:  # no work depends on it
            if not self.drained.is_set():
                log.warning("cannot report this worker: %s", error)
