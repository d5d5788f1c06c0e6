"""Installing and upgrading the schema."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from ._adapters import Connection, driver, query
from ._errors import Error
from ._psycopg import in_transaction

_HERE = Path(__file__).parent


def _sources() -> tuple[Path, dict[int, Path]]:
    """Return the template, and each migration by its version. A build copies them; a checkout has the originals."""
    template, folder = _HERE / "migrations/migration.sql", _HERE / "migrations"
    if not folder.is_dir():
        template, folder = _HERE.parents[2] / "migration.sql", _HERE.parents[3] / "schema"
    return template, {int(file.name.partition("_")[0]): file for file in sorted(folder.glob("0*.sql"))}


def _installed(connection: Connection) -> int:
    if not query(connection, "SELECT to_regproc('fenceq.schema_version') IS NOT NULL")[0][0]:
        return 0
    return int(query(connection, "SELECT fenceq.schema_version()")[0][0] or 0)


def require_schema(connection: Connection) -> None:
    installed, needed = _installed(connection), max(_sources()[1])
    if installed < needed:
        raise Error(
            f"the database has version {installed} of fenceq's schema, and this package needs {needed}: "
            "run python -m fenceq migrate"
        )


def migrate(db: object) -> list[int]:
    """Install or upgrade the schema, and return the versions that the database lacked.

    `db` is a URL, or a connection as for `Kind.enqueue`. Each migration gets a transaction of its own, unless `db`
    is in one already. It is safe to call at every start, and from many machines at once.
    """
    if isinstance(db, str):
        with psycopg.connect(db, autocommit=True) as own:
            return migrate(own)
    connection = driver(db)
    template, files = _sources()
    with _transaction(connection):
        installed = _installed(connection)
    pending = [version for version in files if version > installed]
    for version in pending:
        up = files[version].read_text("utf-8").partition("-- +goose Down")[0]
        statement = template.read_text("utf-8").replace("{version}", str(version)).replace("{up}", up)
        try:
            with _transaction(connection):
                query(connection, statement)
        except psycopg.Error as error:
            # psycopg's own message would quote the whole file.
            reason = ". ".join(filter(None, [error.diag.message_primary or str(error), error.diag.message_hint]))
            raise Error(f"migration {files[version].name}: {reason}") from None
    if installed <= max(files):  # a newer schema is left alone
        # Only the owner may repair. Any other role has found nothing to do.
        with suppress(psycopg.errors.InsufficientPrivilege), _transaction(connection):
            query(connection, "SELECT fenceq.repair(quick => true)")
    return pending


@contextmanager
def _transaction(connection: Connection) -> Iterator[None]:
    outermost = not in_transaction(connection)
    with connection.transaction():
        if outermost:  # to see what another migrator has done while this one waited
            query(connection, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        yield
