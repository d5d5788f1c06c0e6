"""Defining kinds of job, and enqueueing them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, Literal, NamedTuple, TypedDict, TypeVar, Unpack
from uuid import UUID

from ._adapters import query
from ._codec import Duration, dumps, dumps_as, interval

A = TypeVar("A")


class ScheduleOptions(TypedDict, total=False):
    queue: str | None
    priority: int | None
    max_attempts: int | None
    metadata: Mapping[str, Any] | None
    unique_key: str | None
    unique_while: Literal["pending", "unfinished", "retained"] | None
    concurrency_key: str | None


class Options(ScheduleOptions, total=False):
    """The optional arguments of the SQL function `enqueue_job`. None means the default."""

    run_at: datetime | None
    delay: Duration | None
    start_by: datetime | None
    depends_on: Sequence[int] | None
    run_regardless: bool | None
    parent_id: int | None
    on_duplicate: Literal["keep", "replace"] | None
    max_delay: Duration | None
    tags: Sequence[str] | None
    distribution_key: str | int | UUID | None
    """The `key` of `enqueue_on`: in a Citus cluster, the job goes to the node that has its rows."""


@dataclass(frozen=True)
class Request:
    """A job for `enqueue_many`, as `Kind.request` makes it."""

    _json: str


class Enqueued(NamedTuple):
    id: int
    duplicate: bool
    """True if nothing was added, because the job `id` holds the unique key."""


class Kind(Generic[A]):
    """A kind of job: its name, the type of its args, and the options that its jobs have by default.

    Methods take `db`: a psycopg Connection, a Django connection, or a SQLAlchemy Session or Connection.
    They work in its transaction, and do not commit.
    """

    def __init__(self, name: str, args: type[A], **defaults: Unpack[Options]) -> None:
        if args is None or args is type(None):
            raise TypeError("for a job without args, use an empty dataclass or dict")
        self.name = name
        self.args = args
        self._defaults = _arguments(defaults, Options)
        self.queue: str = defaults.get("queue") or "default"

    def enqueue(self, db: object, args: A, **options: Unpack[Options]) -> int:
        """Add a job and return its id, or the id of the job that holds its unique key."""
        arguments = self._defaults | _arguments(options, Options)
        key = arguments.pop("distribution_key", None)
        if key is None:
            return int(self._call(db, "enqueue_job", args, arguments))
        return int(self._call(db, "enqueue_on", args, arguments | {"key": key}))

    def request(self, args: A, **options: Unpack[Options]) -> Request:
        """Describe a job for `enqueue_many`."""
        if dumps_as(self.args, args, "args") == "null":
            raise TypeError("args must not be None in enqueue_many, which would store {}")
        return Request(dumps(self._defaults | _arguments(options, Options) | {"kind": self.name, "args": args}))

    def schedule(
        self,
        db: object,
        name: str,
        args: A,
        *,
        cron: str | None = None,
        time_zone: str | None = None,
        every: Duration | None = None,
        **options: Unpack[ScheduleOptions],
    ) -> None:
        """Create or replace the schedule `name`, which enqueues this job at each tick. Give `cron` or `every`."""
        defaults = {key: value for key, value in self._defaults.items() if key in ScheduleOptions.__annotations__}
        timing = {"name": name, "cron": cron, "time_zone": time_zone, "every": interval("every", every)}
        self._call(db, "set_schedule", args, defaults | _arguments(options, ScheduleOptions) | timing)

    def _call(self, db: object, function: str, args: A, arguments: dict[str, Any]) -> Any:
        arguments |= {"kind": self.name, "args": dumps_as(self.args, args, "args")}
        if arguments.get("metadata") is not None:
            arguments["metadata"] = dumps(arguments["metadata"])
        names = ", ".join(f"{name} => %s" for name in arguments)
        return query(db, f"SELECT fenceq.{function}({names})", list(arguments.values()))[0][0]


def enqueue_many(db: object, requests: Iterable[Request]) -> list[Enqueued]:
    """Add up to 10,000 jobs of any kinds in one statement, all or none. The answers are in the same order."""
    jobs = "[" + ",".join(request._json for request in requests) + "]"
    return [Enqueued(*row) for row in query(db, "SELECT job_id, duplicate FROM fenceq.enqueue_jobs(%s)", [jobs])]


def _arguments(options: Mapping[str, Any], known: type) -> dict[str, Any]:
    """Turn options into values that serve both as SQL arguments and in JSON."""
    arguments = {}
    for name, value in options.items():
        if name not in known.__annotations__:
            raise TypeError(f"there is no option {name!r}; there are: {', '.join(known.__annotations__)}")
        arguments[name] = None if value is None else _argument(name, value)
    return arguments


def _argument(name: str, value: Any) -> Any:
    if name in ("delay", "max_delay"):
        return interval(name, value)
    if name in ("run_at", "start_by"):
        if not isinstance(value, datetime) or value.utcoffset() is None:
            raise TypeError(f"{name} must be a datetime with a time zone, not {value!r}")
        return value.isoformat()
    if name in ("depends_on", "tags"):
        if isinstance(value, str) or not isinstance(value, Iterable):
            raise TypeError(f"{name} must be a list, not {value!r}")
        return list(value)
    if name == "distribution_key" and isinstance(value, int | UUID):
        return str(value)
    if name == "metadata":
        return dict(value)
    expected = {"priority": int, "max_attempts": int, "parent_id": int, "run_regardless": bool}.get(name, str)
    if not isinstance(value, expected):
        raise TypeError(f"{name} must be {expected.__name__}, not {value!r}")
    return value
