import os
import sys
from dataclasses import dataclass

import psycopg

import fenceq


@dataclass
class Invoice:
    order_id: int


invoice = fenceq.Kind("invoice", Invoice)
worker = fenceq.Worker()  # connects to DATABASE_URL


@worker.handle(invoice)
def render(job: fenceq.Job[Invoice]) -> None:
    text = f"Invoice for order {job.args.order_id}"  # slow work goes here, with no transaction open
    with job.finish() as tx:  # commits only if this worker still holds the job
        tx.execute("INSERT INTO invoices VALUES (%s, %s)", [job.args.order_id, text])
    print("wrote:", text, flush=True)


TABLES = """
CREATE TABLE IF NOT EXISTS orders (id serial PRIMARY KEY);
CREATE TABLE IF NOT EXISTS invoices (order_id int, body text);
-- The guard: invoices refuses any write that has not passed the fence.
CREATE OR REPLACE TRIGGER fenced AFTER INSERT OR UPDATE OR DELETE ON invoices
  FOR EACH STATEMENT EXECUTE FUNCTION fenceq.require_fence();
"""


def place_order(conn: psycopg.Connection) -> int:
    with conn.transaction():  # the order and its job commit together
        ((order_id,),) = conn.execute("INSERT INTO orders DEFAULT VALUES RETURNING id")
        return invoice.enqueue(conn, Invoice(order_id))


if __name__ == "__main__":
    if sys.argv[1:] == ["order"]:
        with psycopg.connect(os.environ["DATABASE_URL"]) as conn:
            conn.execute(TABLES)
            print("enqueued job", place_order(conn))
    else:
        worker.run()
