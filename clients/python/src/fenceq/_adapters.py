"""Reaches psycopg through whatever the application uses. Each library has an adapter, imported on first use."""

import importlib
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, cast

import psycopg
from psycopg.rows import tuple_row

Connection = psycopg.Connection[Any]
Row = tuple[Any, ...]


class Adapter(Protocol):
    def driver(self, db: Any) -> object:
        """Return the driver's connection, such that a statement on it is part of db's transaction."""

    def in_transaction(self, db: Any) -> bool: ...

    def begin(self, db: Any) -> AbstractContextManager[object]:
        """Open a transaction, which commits at the end of the block unless that raises."""


def adapter(db: object) -> Adapter:
    for cls in type(db).__mro__:
        library = cls.__module__.partition(".")[0]
        if library in ("psycopg", "django", "sqlalchemy"):
            module = sys.modules.get(f"fenceq._{library}") or importlib.import_module(f"fenceq._{library}")
            if isinstance(db, module.ACCEPTS):
                return cast(Adapter, module)
    raise TypeError(
        "expected a psycopg Connection, a Django connection, or a SQLAlchemy Session or Connection, "
        f"not {type(db).__module__}.{type(db).__qualname__}"
    )


def driver(db: object) -> Connection:
    connection = adapter(db).driver(db)
    if not isinstance(connection, psycopg.Connection):
        raise TypeError(f"fenceq needs the driver psycopg 3, and this connection uses {type(connection).__module__}")
    return connection


def query(db: object, sql: str, params: Sequence[object] | None = None) -> list[Row]:
    """Run a statement, whatever cursors and rows the connection is set up for. PgBouncer may lack prepared ones."""
    with psycopg.Cursor(driver(db), row_factory=tuple_row) as cursor:
        cursor.execute(sql, params, prepare=False)
        return cursor.fetchall() if cursor.rownumber is not None else []


def after_job() -> None:
    """Treat a job as Django treats a request: close this thread's connections if they are broken or too old."""
    if "django.db" in sys.modules and sys.modules["django.conf"].settings.configured:
        sys.modules["django.db"].close_old_connections()
