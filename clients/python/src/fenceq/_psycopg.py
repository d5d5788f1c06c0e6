"""The adapter for psycopg."""

from contextlib import AbstractContextManager
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

ACCEPTS = psycopg.Connection


def driver(db: psycopg.Connection[Any]) -> object:
    return db


def in_transaction(db: psycopg.Connection[Any]) -> bool:
    return db.pgconn.transaction_status not in (TransactionStatus.IDLE, TransactionStatus.UNKNOWN)


def begin(db: psycopg.Connection[Any]) -> AbstractContextManager[object]:
    return db.transaction()
