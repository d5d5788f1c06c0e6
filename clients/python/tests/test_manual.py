"""The examples of docs/python.md, and the test helpers that they use."""

from datetime import timedelta

import pytest

import fenceq
import fulfilment
from fenceq import testing
from fulfilment import Decision, Order, decided
from quickstart import TABLES, Invoice, invoice, place_order, worker
from support import insert, task, worker_for


@pytest.fixture
def conn(db):
    db.execute(TABLES + "CREATE TABLE reservations (order_id int)")
    return db


def test_an_order_gets_one_invoice(conn):
    outcome = testing.run(worker, place_order(conn), db=conn)
    assert outcome.status == "done"

    takeover = testing.run_stale(worker, place_order(conn), db=conn)
    assert takeover.stale.status == "lost"
    assert conn.execute("SELECT order_id FROM invoices ORDER BY 1").fetchall() == [(1,), (2,)]


def test_enqueueing(conn):
    invoice.enqueue(conn, Invoice(7), delay=timedelta(minutes=5), unique_key="order 7")
    fenceq.enqueue_many(conn, [invoice.request(Invoice(n), priority=10) for n in range(100)])
    assert [outcome.status for outcome in testing.drain(worker, db=conn)] == ["done"] * 100

    testing.clear(worker, db=conn)
    assert conn.get("SELECT state FROM fenceq.jobs WHERE unique_key = 'order 7'") == "cancelled"


def test_scheduling(conn):
    invoice.schedule(conn, "monthly", Invoice(7), cron="0 6 1 * *", time_zone="Europe/Berlin")
    assert conn.get("SELECT kind, args FROM fenceq.schedules") == ("invoice", {"order_id": 7})


def test_a_long_job_resumes(db):
    def import_pages(job: fenceq.Job[int]) -> None:
        for page in range(job.last_checkpoint or 0, job.args):
            job.check()  # raises if the lease is lost or the worker is stopping
            number = download(page)
            with job.checkpoint(page + 1) as tx:
                tx.execute("INSERT INTO effects (n) VALUES (%s)", [number])

    answers = iter([10, None, 11, 12])

    def download(page):
        return next(answers) + 0

    importer, job_id = worker_for(db.url, import_pages), task.enqueue(db, 3, delay=3600)
    assert [testing.run(importer, job_id).status for _ in range(2)] == ["retrying", "done"]
    assert db.effects() == [10, 11, 12]


def test_an_approved_order_is_shipped(conn):
    job_id = fulfilment.order.enqueue(conn, Order(id=7, parcels=2))
    assert testing.run(fulfilment.worker, job_id, db=conn).status == "suspended"
    decided.send(conn, job_id, Decision(approved=True))
    testing.drain(fulfilment.worker, db=conn)
    assert conn.job(job_id, "result") == "receipt 7, 2 parcels"
    assert conn.get("SELECT count(*) FROM reservations") == list(fulfilment.charges.values()).count(7) == 1


def test_an_order_that_nobody_decides_on(conn):
    job_id = fulfilment.order.enqueue(conn, Order(id=8, parcels=2))
    testing.run(fulfilment.worker, job_id, db=conn)
    with pytest.raises(fenceq.Error, match="it is waiting"):
        testing.run(fulfilment.worker, job_id, db=conn)
    testing.expire_wait(fulfilment.worker, job_id, db=conn)
    testing.run(fulfilment.worker, job_id, db=conn)
    assert conn.job(job_id, "result") == "nobody decided"


def test_run_stale_shows_a_write_outside_the_fence(db):
    testing.run_stale(worker_for(db.url, lambda job: insert(db, 1)), task.enqueue(db, 1))
    assert db.effects() == [1, 1]


def test_the_helpers_say_why_they_cannot_run_a_job(db):
    endless = worker_for(db.url, lambda job: task.enqueue(db, 1))
    with pytest.raises(fenceq.Error, match="has its transaction committed"):
        testing.run(endless, 99)
    with pytest.raises(fenceq.Error, match="no handler"):
        testing.run(endless, invoice.enqueue(db, Invoice(1)))
    with pytest.raises(fenceq.Error, match="no attempt left"):
        testing.run_stale(endless, task.enqueue(db, 1, max_attempts=1))
    task.enqueue(db, 1)
    with pytest.raises(fenceq.Error, match="still due after 3"):
        testing.drain(endless, limit=3)
