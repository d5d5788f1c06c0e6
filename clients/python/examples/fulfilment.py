"""A workflow: reserve stock, charge the card, wait for a decision, and ship each parcel as a child job."""

from dataclasses import dataclass
from datetime import timedelta

import psycopg

import fenceq
from fenceq import workflow


@dataclass
class Order:
    id: int
    parcels: int


@dataclass
class Decision:
    approved: bool


order = fenceq.Kind("order", Order)
parcel = fenceq.Kind("parcel", int)
decided = workflow.Signal("decided", Decision)
worker = fenceq.Worker()

charges: dict[str, int] = {}  # stands in for a payment service


def charge_card(order_id: int, idempotency_key: str) -> str:
    charges[idempotency_key] = order_id
    return f"receipt {order_id}"


@worker.handle(order)
def fulfil(job: fenceq.Job[Order]) -> str:
    def reserve(tx: psycopg.Connection) -> None:
        tx.execute("INSERT INTO reservations VALUES (%s)", [job.args.id])

    def split(tx: psycopg.Connection) -> None:
        fenceq.enqueue_many(tx, [parcel.request(n, parent_id=job.id) for n in range(job.args.parcels)])

    workflow.write(job, "reserve", reserve)
    receipt = workflow.call(job, "charge", lambda key: charge_card(job.args.id, key))
    try:
        decision = decided.wait(job, "approval", timeout=timedelta(days=3))
    except workflow.Timeout:
        return "nobody decided"
    if not decision.approved:
        return "refused"
    workflow.write(job, "split", split)
    shipped = workflow.wait_for_children(job, "shipped")
    return f"{receipt}, {shipped.done} parcels"


@worker.handle(parcel)
def ship(job: fenceq.Job[int]) -> None:
    print("shipping parcel", job.args)
