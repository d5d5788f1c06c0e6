import os
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import fenceq
from fenceq import _migrate
from support import PATIENCE, until

EXAMPLES = Path(__file__).parents[1] / "examples"


def schema(url):
    with psycopg.connect(url) as conn:
        return conn.execute("""
            SELECT proname || md5(pg_get_functiondef(oid)) || coalesce(proacl::text, '')
            FROM pg_proc WHERE pronamespace = 'fenceq'::regnamespace
            UNION ALL SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default)
            FROM information_schema.columns WHERE table_schema = 'fenceq'
            UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'fenceq'
            UNION ALL SELECT version_id::text FROM fenceq.goose_db_version ORDER BY 1""").fetchall()


def python(db, folder, *arguments):
    env = os.environ | {"DATABASE_URL": db.url, "PYTHONPATH": str(Path(fenceq.__file__).parents[1])}
    return subprocess.Popen([sys.executable, *arguments], cwd=EXAMPLES / folder, env=env)


@pytest.fixture
def released(empty):
    """A database at schema 18."""
    template, files = _migrate._sources()
    for version in range(1, 19):
        up = files[version].read_text().partition("-- +goose Down")[0]
        empty.execute(template.read_text().replace("{version}", str(version)).replace("{up}", up))
    return empty


def test_many_migrators_at_once_build_what_go_builds(empty, server):
    url = make_conninfo(empty.url, options="-c default_transaction_isolation=serializable")
    with ThreadPoolExecutor() as threads:
        list(threads.map(fenceq.migrate, [url] * 3))
    assert schema(empty.url) == schema(server)
    assert fenceq.migrate(empty) == []


def test_an_upgrade_keeps_jobs_and_survives_a_sequence_left_behind(released, server):
    job_id = released.get("SELECT fenceq.enqueue_job('task')")
    released.execute("ALTER TABLE fenceq.goose_db_version ALTER id RESTART")
    assert fenceq.migrate(released.url)[0] == 19
    assert released.job(job_id) == "pending"
    assert schema(released.url) == schema(server)


def test_a_blocked_migration_names_its_cause_and_changes_nothing(released):
    with psycopg.connect(released.url) as holder:
        holder.execute("SELECT fenceq.enqueue_job('task')")
        with pytest.raises(fenceq.Error, match=r"^migration 00019_\w+\.sql: .{0,200}lock"):
            fenceq.migrate(released)
    assert released.get("SELECT fenceq.schema_version()") == 18


def test_it_joins_a_transaction_that_is_open(empty):
    with empty.transaction(force_rollback=True):
        fenceq.migrate(empty)
        assert empty.get("SHOW lock_timeout") == "0"
    assert empty.get("SELECT to_regnamespace('fenceq')") is None


def test_it_repairs_as_the_owner_and_is_harmless_for_a_worker(db):
    db.execute("SELECT fenceq.enqueue_job('task') FROM generate_series(1, 3); ALTER SEQUENCE fenceq.job_id_seq RESTART")
    fenceq.migrate(db)
    assert db.get("SELECT count(*) FROM fenceq.repair()") == 0
    role = f"worker_{uuid.uuid4().hex}"
    db.execute(f"CREATE ROLE {role}; SELECT fenceq.grant_access('{role}', 'worker'); SET ROLE {role}")
    assert fenceq.migrate(db) == []


def test_the_alembic_recipe(empty, server):
    assert python(empty, "alembic_shop", "-m", "alembic", "upgrade", "head").wait() == 0
    assert schema(empty.url) == schema(server)
    assert empty.get("SELECT version_num FROM alembic_version") == "install_fenceq"


def test_the_django_recipe_and_its_worker(empty, server):
    def manage(command, *arguments):
        return python(empty, "django_shop", "-m", "django", command, "--settings=settings", *arguments)

    assert manage("migrate").wait() == 0
    assert schema(empty.url) == schema(server)
    assert manage("shell", "-c", "from shop.jobs import place_order; place_order()").wait() == 0
    with manage("work") as worker:
        try:
            until(lambda: empty.get("SELECT count(*) FROM shop_invoice") == 1)
        finally:
            worker.send_signal(signal.SIGTERM)
        assert worker.wait(PATIENCE) == 0
