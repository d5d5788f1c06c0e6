"""What the tests share."""

import queue
import socket
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import psycopg

import fenceq
from fenceq import testing

PATIENCE = 60
NEVER = 3600  # no test lasts long enough to see a poll at this interval, or the end of this lease

task = fenceq.Kind("task", int)


class Database(psycopg.Connection):
    url: str

    def get(self, sql, *params):
        row = self.execute(sql, params or None).fetchone()
        return row[0] if len(row) == 1 else row

    def job(self, job_id, columns="state"):
        return self.get(f"SELECT {columns} FROM fenceq.get_job(%s)", job_id)

    def effects(self):
        return [n for (n,) in self.execute("SELECT n FROM effects ORDER BY id")]

    def guard(self):
        self.execute("CREATE TRIGGER fenced AFTER INSERT ON effects EXECUTE FUNCTION fenceq.require_fence()")


def insert(tx, n):
    tx.execute("INSERT INTO effects (n) VALUES (%s)", [n])


def worker_for(url, handler, **settings):
    worker = fenceq.Worker(url, **settings)
    worker.handle(task)(handler)
    return worker


def run_once(db, handler, url=None):
    """Enqueue a job, and make one attempt at it."""
    return testing.run(worker_for(url or db.url, handler), task.enqueue(db, 1))


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


@contextmanager
def running(url, handler, **settings):
    """Run a worker in a thread. Its `outcome()` waits for the next attempt's end, and `join()` for its own."""
    outcomes = queue.SimpleQueue()
    worker = worker_for(url, handler, on_end=outcomes.put, **settings)
    thread = threading.Thread(target=worker.run)
    worker.outcome = lambda: outcomes.get(timeout=PATIENCE)
    worker.join = thread.join
    thread.start()
    try:
        yield worker
    finally:
        worker.stop()
        thread.join(PATIENCE)
        assert not thread.is_alive()


class Proxy:
    """Stands before the test's server, and loses one chosen message."""

    def __init__(self, url):
        parts = urlsplit(url)
        self._server = (parts.hostname, parts.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        login = parts.netloc.rpartition("@")[0]
        self.url = parts._replace(netloc=f"{login}@127.0.0.1:{self._listener.getsockname()[1]}").geturl()
        self._trap = None
        self.sprung = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def lose(self, what, text, *, hang_up=True):
        """Lose the next "request" that holds this text, or the "reply" to it."""
        self.sprung.clear()
        self._trap = (what, text.encode(), hang_up)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(self._server)
                doomed = []  # holds the trap once this connection's next reply is to be lost
                threading.Thread(target=self._forward, args=[client, server, doomed, False], daemon=True).start()
                threading.Thread(target=self._forward, args=[server, client, doomed, True], daemon=True).start()

    def _forward(self, source, target, doomed, replies):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                if not replies and self._trap and self._trap[1] in data:
                    doomed.append(self._trap)
                    self._trap = None
                if doomed and (replies or doomed[0][0] == "request"):
                    self.sprung.set()
                    if doomed[0][2]:
                        break
                else:
                    target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
        source.close()
