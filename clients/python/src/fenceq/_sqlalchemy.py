"""The adapter for SQLAlchemy's Session and Connection."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, event
from sqlalchemy.orm import Session, scoped_session

from . import _psycopg
from ._errors import TransactionError

ACCEPTS = (Connection, Session, scoped_session)


def driver(db: Any) -> Any:
    connection = db if isinstance(db, Connection) else db.connection()
    if not connection.in_transaction():
        connection.begin()  # as a statement of its own would, or its commit() would do nothing
    return connection.connection.driver_connection


def in_transaction(db: Any) -> bool:
    if isinstance(db, scoped_session):
        db = db()
    if isinstance(db, Connection):
        return db.in_transaction() or _psycopg.in_transaction(db.connection.driver_connection)  # type: ignore[arg-type]
    return bool(db.in_transaction() or (isinstance(db.bind, Connection) and in_transaction(db.bind)))


@contextmanager
def begin(db: Any) -> Iterator[None]:
    with db.begin():
        connection = db if isinstance(db, Connection) else db.connection()
        event.listen(connection, "commit", _refuse_commit)
        try:
            yield
        except Exception:
            db.rollback()  # a Connection whose commit was refused stays unusable without this
            raise
        finally:
            event.remove(connection, "commit", _refuse_commit)


def _refuse_commit(connection: Connection) -> None:
    """An early commit would finish the job without the rest of its writes. psycopg and Django refuse it themselves."""
    connection.connection.rollback()  # SQLAlchemy takes a transaction whose commit has raised to be over
    raise TransactionError("commit() is not allowed inside a fenced write, which commits at its end: use flush()")
