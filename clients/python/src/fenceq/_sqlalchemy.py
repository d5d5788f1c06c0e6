"""The adapter for SQLAlchemy's Session and Connection."""

from contextlib import AbstractContextManager
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.orm import Session, scoped_session

from . import _psycopg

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


def begin(db: Any) -> AbstractContextManager[object]:
    transaction: AbstractContextManager[object] = db.begin()
    return transaction
