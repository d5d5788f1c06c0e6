"""The Python package in the roles of ../child.go that its workloads need."""

import json
import os
import sys
import threading
from dataclasses import dataclass
from itertools import count

import psycopg

import fenceq

POOL_SIZE = 32
BATCH_SIZE = 10_000


@dataclass
class Payload:
    order: int
    email: str
    note: str


order = json.loads(sys.argv[1])
bench = fenceq.Kind("bench", Payload)


def emit(**event):
    os.write(1, json.dumps(event).encode() + b"\n")


def migrate():
    fenceq.migrate(order["URL"])
    emit()


def bulk():
    args = Payload(1234567, "someone@example.com", "abc")
    with psycopg.connect(order["URL"], autocommit=True) as conn:
        for left in range(order["Jobs"], 0, -BATCH_SIZE):
            fenceq.enqueue_many(conn, [bench.request(args) for _ in range(min(left, BATCH_SIZE))])
    emit(Jobs=order["Jobs"])


def work():
    worker = fenceq.Worker(order["URL"], concurrency=order["Concurrency"], connections=POOL_SIZE)
    counter, looks, stopped = count(), count(), threading.Event()

    @worker.handle(bench)
    def handle(job):
        if order["Write"]:
            with job.finish() as tx:
                tx.execute("INSERT INTO effects (job_id) VALUES (%s)", [job.id])
        next(counter)  # atomic, unlike += 1

    def report():
        emit(Handled=next(counter) - next(looks))

    def keep_reporting():
        while not stopped.wait(0.01):
            report()

    reporter = threading.Thread(target=keep_reporting, daemon=True)
    reporter.start()
    threading.Thread(target=lambda: [sys.stdin.read(), worker.stop()], daemon=True).start()
    worker.run()
    stopped.set()
    reporter.join()
    report()


emit()
if sys.stdin.readline():
    {"migrate": migrate, "bulk": bulk, "work": work}[order["Role"]]()
sys.stdin.read()  # stay, so that the parent can read this process's CPU time and memory
