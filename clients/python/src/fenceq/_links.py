"""The worker's own connections."""

import random
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ._adapters import Connection, Row, query
from ._errors import Error, is_transient
from ._psycopg import in_transaction

# Unless the URL says otherwise, notice a server that has vanished within about half a minute.
_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 15, "keepalives_interval": 5, "tcp_user_timeout": 30_000}


def backoff(failures: int) -> float:
    """Return how many seconds to pause after so many failures in a row."""
    return min(0.01 * 2.0 ** min(failures, 10), 1) * random.uniform(0.5, 1)


class Link:
    """A connection that opens when it is needed, and again after it has broken. One thread uses it at a time."""

    def __init__(self, url: str, timeout: float) -> None:
        self._url = url
        self._timeout = timeout
        self._connection: Connection | None = None
        self._socket: socket.socket | None = None  # a duplicate, so that cut never meets a reused descriptor
        self._deadline: float | None = None  # of the call in flight

    def connection(self) -> Connection:
        if self._connection is None or self._connection.closed:
            self.close()
            settings: dict[str, Any] = _DEFAULTS | conninfo_to_dict(self._url) | {"client_encoding": "UTF8"}
            self._connection = psycopg.connect(autocommit=True, prepare_threshold=None, **settings)
            self._socket = socket.socket(fileno=socket.dup(self._connection.fileno()))
            self._socket.setblocking(False)  # as libpq has it
        return self._connection

    def query(self, sql: str, params: Sequence[object] | None = None) -> list[Row]:
        connection = self.connection()
        self._deadline = time.monotonic() + self._timeout
        try:
            return query(connection, sql, params)
        except psycopg.Error as error:
            self.close_after(error)
            raise
        finally:
            self._deadline = None

    def in_transaction(self) -> bool:
        return self._connection is not None and in_transaction(self._connection)

    def close_after(self, error: BaseException) -> None:
        """Close if another connection may do better. This one may lead to a server that is no longer the primary."""
        if is_transient(error):
            self.close()

    def cut_if_overdue(self) -> None:
        """End a call that has gone unanswered for too long, since psycopg has no timeout. Any thread may call this."""
        deadline = self._deadline
        if deadline is not None and time.monotonic() > deadline:
            self.cut()

    def cut(self) -> None:
        if duplicate := self._socket:
            with suppress(OSError):
                duplicate.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        if self._socket is not None:
            self._socket.close()
        self._connection = self._socket = None


class SharedLink(Link):
    """A link on which threads take turns to query."""

    def __init__(self, url: str, timeout: float) -> None:
        super().__init__(url, timeout)
        self._turn = threading.Lock()

    def query(self, sql: str, params: Sequence[object] | None = None) -> list[Row]:
        with self._turn:
            return super().query(sql, params)


class Pool:
    """The links that handlers share."""

    def __init__(self, url: str, size: int, lease: float) -> None:
        self.patience = lease + 5  # a call may wait a lease for a row
        self.links = [Link(url, self.patience) for _ in range(size)]
        self._idle = list(self.links)
        self._turns = threading.Semaphore(size)
        self._closed = False

    @contextmanager
    def borrow(self) -> Iterator[Link]:
        with self._turns:
            if self._closed:
                raise Error("the worker has stopped")
            link = self._idle.pop()
            try:
                yield link
            except BaseException as error:
                link.close_after(error)
                raise
            finally:
                if self._closed or link.in_transaction():
                    link.close()
                self._idle.append(link)

    def query(self, sql: str, params: Sequence[object] | None = None) -> list[Row]:
        """Run a statement that is safe to repeat, and repeat it through an outage for as long as a lease may last."""
        deadline, failures = time.monotonic() + self.patience, 0
        while True:
            try:
                with self.borrow() as link:
                    return link.query(sql, params)
            except psycopg.Error as error:
                if not is_transient(error) or time.monotonic() > deadline:
                    raise
            failures += 1
            time.sleep(backoff(failures))

    def close(self) -> None:
        """Close the idle links now, and the others when they come back."""
        self._closed = True
        for link in self._idle.copy():
            link.close()
