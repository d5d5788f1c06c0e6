"""The worker as its user sees it."""

import inspect
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from queue import SimpleQueue
from typing import TypeVar

from ._claimer import Settings
from ._codec import Duration, loads, seconds
from ._engine import Engine
from ._job import Job
from ._kind import Kind
from ._outcome import Handler, Outcome

A = TypeVar("A")


class Worker:
    """Runs handlers, each in a thread.

    Args:
        url: The database. The default is DATABASE_URL, or else the PG* variables.
        queues: Where to claim. The default is the queues of the kinds that it handles.
        concurrency: How many handlers run at once for each queue.
        connections: The most connections that it opens for handlers' writes.
        lease: How long a job stays with a worker that has gone silent.
        poll: How often an idle worker looks for jobs that it was not told of.
        grace: How long running handlers may go on after `stop`.
        name: Shown as the owner of its jobs. The default is the host and the process id.
        version: Shown beside it in the view `workers`.
        on_end: Called with the outcome of each attempt, from any thread. It must be quick.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        queues: Iterable[str] = (),
        concurrency: int = 10,
        connections: int = 10,
        lease: Duration = 30,
        poll: Duration = 1,
        grace: Duration = 20,
        name: str = "",
        version: str = "",
        on_end: Callable[[Outcome], None] | None = None,
    ) -> None:
        if not isinstance(url, str | None):
            raise TypeError(f"url must be a string, not {type(url).__name__}: a worker opens its own connections")
        if isinstance(queues, str):
            raise TypeError(f"queues must be a list, such as [{queues!r}]")
        for setting, count in {"concurrency": concurrency, "connections": connections}.items():
            if not isinstance(count, int) or count < 1:
                raise ValueError(f"{setting} must be a whole number from 1, not {count!r}")
        if seconds("poll", poll) == 0 or seconds("lease", lease) == 0:
            raise ValueError("lease and poll must be more than 0")
        if not isinstance(version, str) or len(version.encode()) > 255:
            raise ValueError(f"version must be a string of up to 255 bytes, not {version!r}")
        self._settings = Settings(
            url=os.environ.get("DATABASE_URL", "") if url is None else url,
            name=name,
            version=version,
            queues=list(dict.fromkeys(queues)),
            concurrency=concurrency,
            connections=connections,
            lease=seconds("lease", lease),
            poll=seconds("poll", poll),
            grace=seconds("grace", grace),
        )
        self._on_end = on_end
        self._handlers: dict[str, Handler] = {}
        self._queues_of_kinds: set[str] = set()
        self._stops: SimpleQueue[None] = SimpleQueue()  # unlike an Event, it is safe in a signal handler

    def handle(self, kind: Kind[A]) -> Callable[[Callable[[Job[A]], object]], Callable[[Job[A]], object]]:
        """Decorate the handler of a kind.

        If it returns without `job.finish`, the worker finishes the job and stores the returned value as its result.
        If it raises, the job is retried.
        """
        if not isinstance(kind, Kind):
            raise TypeError(f"handle takes a Kind, as in @worker.handle(invoice), not {kind!r}")

        def register(handler: Callable[[Job[A]], object]) -> Callable[[Job[A]], object]:
            if inspect.iscoroutinefunction(handler) or inspect.isgeneratorfunction(handler):
                raise TypeError(f"the handler of {kind.name!r} must be a plain function; it may call asyncio.run")
            if kind.name in self._handlers:
                raise ValueError(f"the kind {kind.name!r} has a handler already")
            self._handlers[kind.name] = lambda attempt: handler(
                Job(attempt, loads(kind.args, attempt.claim.args, "args"))
            )
            self._queues_of_kinds.add(kind.queue)
            return handler

        return register

    def run(self) -> None:
        """Work until `stop`, or in the main thread until SIGTERM or SIGINT.

        It raises if it cannot start. After that it outlasts any outage of the database.
        """
        if not self._handlers:
            raise ValueError("the worker has no handler")
        engine = Engine(self._resolved(), dict(self._handlers), self._on_end, self.stop)
        with self._stopping_on_signals():
            try:
                engine.start()
                self._stops.get()
                engine.drain(hurry=lambda: not self._stops.empty())
            finally:
                engine.close()
                self._stops = SimpleQueue()
        if engine.failure:
            raise engine.failure

    def stop(self) -> None:
        """Make `run` stop claiming, and return once its jobs have ended. A second call ends the grace."""
        self._stops.put(None)

    def _resolved(self) -> Settings:
        return replace(
            self._settings,
            name=self._settings.name or f"{socket.gethostname()}:{os.getpid()}",
            queues=self._settings.queues or sorted(self._queues_of_kinds),
        )

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        numbers = [signal.SIGINT, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []
        before = {number: signal.signal(number, lambda *_: self.stop()) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
