"""The adapter for `django.db.connection` and `django.db.connections[alias]`."""

from contextlib import AbstractContextManager
from typing import Any, cast

from django.db import transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.connection import ConnectionProxy

ACCEPTS = (BaseDatabaseWrapper, ConnectionProxy)


def driver(db: Any) -> object:
    db.ensure_connection()
    db.validate_no_broken_transaction()  # or atomic() would roll back without a word
    return db.connection


def in_transaction(db: Any) -> bool:
    return not db.get_autocommit()  # also under the setting AUTOCOMMIT = False, where atomic() does not commit


def begin(db: Any) -> AbstractContextManager[object]:
    return cast(AbstractContextManager[object], transaction.atomic(using=db.alias))
