from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Literal, NotRequired, TypedDict
from uuid import UUID

import psycopg
import pytest

import fenceq
from fenceq import testing
from support import task


class Colour(Enum):
    RED = "red"


class Note(TypedDict):
    text: str
    day: NotRequired[date]


@dataclass
class Line:
    price: Decimal
    parts: "list[Line]" = field(default_factory=list)


@dataclass
class Order:
    id: int
    lines: list[Line]
    notes: dict[str, Note]
    at: datetime | None = None
    key: UUID | None = None
    colour: Colour = Colour.RED
    size: tuple[int, float] = (1, 1.5)
    mode: Literal["fast", "slow"] = "fast"


order = fenceq.Kind("order", Order, queue="orders", priority=5)


def received(db, job_id):
    worker, got = fenceq.Worker(db.url), []
    worker.handle(order)(lambda job: got.append(job.args))
    return testing.run(worker, job_id), got


def test_args_arrive_as_they_were_sent(db):
    notes = {"a": Note(text="100% '\"; --é😀", day=date(2030, 1, 2))}
    args = Order(2**53 + 1, [Line(Decimal("1.10"), [Line(Decimal(2))])], notes, datetime.now(UTC), UUID(int=7))
    assert received(db, order.enqueue(db, args))[1] == [args]


def test_a_newer_producer_may_add_fields_and_a_missing_one_is_named(db):
    add = "SELECT fenceq.enqueue_job('order', %s)"
    assert received(db, db.get(add, '{"id": 1, "lines": [], "notes": {}, "new": 1}'))[1] == [Order(1, [], {})]
    outcome, _ = received(db, db.get(add, '{"id": 1, "lines": [{}], "notes": {}}'))
    assert (outcome.status, str(outcome.error)) == ("retrying", "args.lines[0].price is missing")


@pytest.mark.parametrize("bulk", [False, True])
def test_every_option_reaches_the_job(db, bulk):
    def enqueue(**options):
        if bulk:
            return fenceq.enqueue_many(db, [task.request(1, **options)])[0].id
        return task.enqueue(db, 1, **options)

    first, when = enqueue(delay=timedelta(hours=1)), datetime(2100, 1, 1, tzinfo=UTC)
    assert db.job(first, "round(date_part('epoch', run_at - created_at))") == 3600
    stored = dict(queue="q", priority=-3, max_attempts=2, metadata={"a": [1]}, unique_key="7", unique_while="pending")
    stored |= dict(concurrency_key="c", run_at=when, start_by=when + timedelta(1), tags=["a,b"], depends_on=[first])
    job_id = enqueue(**stored, run_regardless=True, parent_id=enqueue())
    assert db.job(job_id, ", ".join(stored)) == tuple(stored.values())

    debounced = dict(unique_key="k", unique_while="pending", on_duplicate="replace", max_delay=60)
    job_id = enqueue(**debounced, delay=1)
    assert enqueue(**debounced, delay=600) == job_id
    assert db.job(job_id, "round(date_part('epoch', run_at - created_at))") == 60


def test_the_options_are_those_of_enqueue_job(db):
    names = db.get("SELECT proargnames FROM pg_proc WHERE oid = 'fenceq.enqueue_job'::regproc")
    assert {*names, "distribution_key"} == {"kind", "args", *fenceq.Options.__annotations__}


@pytest.mark.parametrize("key", [7, "acme", UUID(int=7)])
def test_a_plain_server_takes_a_distribution_key(db, key):
    job_id = task.enqueue(db, 1, distribution_key=key, unique_key="k", priority=3)
    assert fenceq.enqueue_many(db, [task.request(1, distribution_key=key, unique_key="k")]) == [(job_id, True)]
    assert db.job(job_id, "priority") == 3


def test_many_jobs_keep_their_order_and_their_kinds_defaults(db):
    requests = [task.request(1, unique_key="k"), order.request(Order(1, [], {})), task.request(2, unique_key="k")]
    first, second, third = fenceq.enqueue_many(db, requests)
    assert (first.duplicate, third) == (False, (first.id, True))
    assert db.job(second.id, "queue, priority") == ("orders", 5)
    assert fenceq.enqueue_many(db, []) == []


@pytest.mark.parametrize(
    ("args", "options", "error", "message"),
    [
        ("7", {}, TypeError, "args must be int, not '7'"),
        (True, {}, TypeError, "args must be int"),
        (object(), {}, TypeError, "cannot be stored as JSON"),
        (1, {"dely": 1}, TypeError, "no option 'dely'"),
        (1, {"delay": "1 h"}, TypeError, "delay must be a timedelta"),
        (1, {"delay": -1}, ValueError, "not negative"),
        (1, {"run_at": datetime(2100, 1, 1)}, TypeError, "with a time zone"),
        (1, {"tags": "a"}, TypeError, "tags must be a list"),
        (1, {"unique_key": 7}, TypeError, "unique_key must be str"),
        (1, {"priority": 101}, psycopg.Error, "priority must be from -100 to 100"),
    ],
)
def test_bad_input_is_named(db, args, options, error, message):
    with pytest.raises(error, match=message):
        task.enqueue(db, args, **options)


def test_args_that_would_arrive_as_something_else_are_refused():
    with pytest.raises(TypeError, match="use an empty dataclass"):
        fenceq.Kind("bare", None)
    with pytest.raises(TypeError, match="must not be None"):
        fenceq.Kind("maybe", int | None).request(None)
