"""Fenced writes through each library. Every known way to lose the fence ends in a loud error or in one effect."""

from contextlib import suppress

import django
import psycopg
import pytest
import sqlalchemy
from django.conf import settings
from django.db import connection, connections, transaction
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row
from sqlalchemy import orm

import fenceq
from fenceq import testing, workflow
from support import insert, run_once, running, task, worker_for


class Psycopg:
    def __init__(self, url):
        self.db = psycopg.connect(url, row_factory=dict_row)
        self.begin = self.savepoint = self.db.transaction
        self.execute, self.close = self.db.execute, self.db.close


class Django:
    def __init__(self, url):
        if not settings.configured:
            settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": "unset"}})
            django.setup()
        options = conninfo_to_dict(url)
        connections.settings["default"].update(NAME=options.pop("dbname"), OPTIONS=options, AUTOCOMMIT=True)
        self.db = connection
        self.begin = self.savepoint = transaction.atomic

    def execute(self, sql):
        with connection.cursor() as cursor:
            cursor.execute(sql)

    def close(self):
        connection.close()
        del connections["default"]


class Session:
    def __init__(self, url, **options):
        self.engine = sqlalchemy.create_engine(sqlalchemy.make_url(url).set(drivername="postgresql+psycopg"), **options)
        self.db = self.open()
        self.begin, self.savepoint = self.db.begin, self.db.begin_nested

    def open(self):
        return orm.Session(self.engine)

    def execute(self, sql):
        self.db.execute(sqlalchemy.text(sql))

    def close(self):
        self.db.close()
        self.engine.dispose()


class ScopedSession(Session):
    def open(self):
        return orm.scoped_session(orm.sessionmaker(self.engine))


class Core(Session):
    def open(self):
        return self.engine.connect()


class Effect(orm.declarative_base()):
    __tablename__ = "effects"
    id = sqlalchemy.Column(sqlalchemy.Integer, primary_key=True)
    n = sqlalchemy.Column(sqlalchemy.Integer)


INSERT = "INSERT INTO effects (n) VALUES (1)"


@pytest.fixture
def use(db):
    opened = []

    def use(library, url=None, **options):
        opened.append(library(url or db.url, **options))
        return opened[-1]

    yield use
    for each in opened:
        each.close()


every_library = pytest.mark.parametrize("library", [Psycopg, Django, Session, ScopedSession, Core])


def assert_refused(db, outcome, message):
    assert outcome.status == "retrying"
    assert message in db.job(outcome.job_id, "last_error")
    assert db.effects() == []


@every_library
def test_a_job_commits_or_rolls_back_with_its_transaction(db, use, library):
    app = use(library)
    with suppress(KeyError), app.begin():
        task.enqueue(app.db, 1)
        raise KeyError
    with app.begin():
        task.enqueue(app.db, 2)
        assert db.get("SELECT count(*) FROM fenceq.jobs") == 0
    assert db.get("SELECT array_agg(args) FROM fenceq.jobs") == [2]


@pytest.mark.parametrize("library", [Psycopg, Session, Core])
def test_an_enqueue_that_comes_first_is_committed_by_commit(db, use, library):
    app = use(library)
    job_id = task.enqueue(app.db, 1)
    app.db.commit()
    assert db.job(job_id) == "pending"


@every_library
def test_a_stale_worker_has_no_effect(db, use, library):
    app = use(library)
    db.guard()

    def handler(job):
        with job.finish(app.db, result={"epoch": job.epoch}):
            app.execute(INSERT)

    stale, successor = testing.run_stale(worker_for(db.url, handler), task.enqueue(db, 1))
    assert (stale.status, stale.error.verdict, successor.status) == ("lost", "superseded", "done")
    assert db.job(successor.job_id, "result") == {"epoch": successor.epoch}
    assert db.effects() == [1]


@every_library
def test_checkpoints_and_steps_outlive_a_failure(db, use, library):
    app = use(library)

    def handler(job):
        assert workflow.write(job, "step", lambda _: [app.execute(INSERT), 7][1], app.db) == 7
        if job.last_checkpoint is None:
            with job.checkpoint({"page": 1}, app.db):
                app.execute(INSERT)
            raise KeyError
        return job.last_checkpoint

    worker, job_id = worker_for(db.url, handler), task.enqueue(db, 1)
    assert [testing.run(worker, job_id).status for _ in range(2)] == ["retrying", "done"]
    assert (db.effects(), db.job(job_id, "result")) == ([1, 1], {"page": 1})


@every_library
def test_a_crash_after_the_fence_leaves_the_job_undone(db, use, library):
    app = use(library)

    def handler(job):
        with job.finish(app.db):
            app.execute(INSERT)
            raise KeyError("crash")

    assert_refused(db, run_once(db, handler), "crash")


@every_library
def test_a_fence_inside_another_transaction_is_refused(db, use, library):
    app = use(library)

    def handler(job):
        with app.begin(), job.finish(app.db):
            app.execute(INSERT)

    assert_refused(db, run_once(db, handler), "must open its own transaction")


@every_library
def test_the_guard_stops_a_write_after_a_refusal_caught_around_a_savepoint(db, use, library):
    app = use(library)
    db.guard()

    def handler(job):
        with app.begin():
            with suppress(fenceq.Error), app.savepoint(), job.finish(app.db):
                pass
            app.execute(INSERT)

    assert_refused(db, run_once(db, handler), "has not passed the fence")


@every_library
def test_a_swallowed_sql_error_is_not_reported_as_success(db, use, library):
    app = use(library)

    def handler(job):
        with job.finish(app.db):
            app.execute(INSERT)
            with suppress(Exception):
                app.execute("SELECT 1 / 0")

    assert_refused(db, run_once(db, handler), "an error is caught and not raised")


@every_library
def test_an_error_caught_around_a_savepoint_is_fine(db, use, library):
    app = use(library)

    def handler(job):
        with job.finish(app.db):
            with suppress(Exception), app.savepoint():
                app.execute("SELECT 1 / 0")
            app.execute(INSERT)

    assert (run_once(db, handler).status, db.effects()) == ("done", [1])


@every_library
def test_a_rollback_inside_the_block_is_noticed(db, use, library):
    app = use(library)

    def handler(job):
        with job.finish(app.db):
            app.execute("ROLLBACK; BEGIN")
            app.execute(INSERT)

    assert_refused(db, run_once(db, handler), "rolled back inside its block")


@every_library
def test_the_guard_stops_a_write_on_another_connection(db, use, library):
    app = use(library)
    db.guard()

    def handler(job):
        with job.finish():  # on the worker's connection, and not the library's
            app.execute(INSERT)

    assert_refused(db, run_once(db, handler), "has not passed the fence")


@every_library
@pytest.mark.parametrize("lost", ["request", "reply"])
def test_a_lost_commit_is_settled(db, use, proxy, library, lost):
    app = use(library, proxy.url)

    def handler(job):
        with job.finish(app.db):
            app.execute(INSERT)
            proxy.lose(lost, "COMMIT")

    outcome = run_once(db, handler)
    assert proxy.sprung.is_set()
    if lost == "reply":
        assert (outcome.status, outcome.error, db.effects()) == ("done", None, [1])
    else:
        assert_refused(db, outcome, "OperationalError")


@pytest.mark.parametrize("library", [Django, Session, Core])
def test_a_dead_connection_is_replaced_before_the_block_runs(db, use, proxy, library):
    app = use(library, proxy.url)

    def handler(job):
        proxy.lose("request", "finish_job")
        with job.finish(app.db):
            app.execute(INSERT)

    assert (run_once(db, handler).status, db.effects(), proxy.sprung.is_set()) == ("done", [1], True)


@pytest.mark.parametrize("library", [Session, Core])
def test_an_autocommit_engine_is_refused(db, use, library):
    app = use(library, isolation_level="AUTOCOMMIT")

    def handler(job):
        with job.finish(app.db):
            app.execute(INSERT)

    assert_refused(db, run_once(db, handler), "AUTOCOMMIT")


def test_a_session_that_joins_a_connections_transaction_is_refused(db, use):
    app = use(Core)

    def handler(job):
        with app.begin(), orm.Session(app.db) as session, job.finish(session):
            session.add(Effect(n=1))

    assert_refused(db, run_once(db, handler), "must open its own transaction")


def test_a_session_flushes_behind_the_fence(db, use):
    engine = use(Session).engine
    db.guard()

    def handler(job):
        with orm.Session(engine) as session, job.finish(session):
            session.add(Effect(n=job.args))

    with orm.Session(engine) as session, session.begin():
        job_id = task.enqueue(session, 5)
    assert (testing.run(worker_for(db.url, handler), job_id).status, db.effects()) == ("done", [5])


def test_a_flush_that_fails_at_the_commit_fails_the_attempt(db, use):
    session = use(Session).db

    def handler(job):
        with job.finish(session):
            session.add(Effect(n=None))

    assert_refused(db, run_once(db, handler), "not-null")


@pytest.mark.parametrize("library", [Psycopg, Session, ScopedSession, Core])
def test_a_commit_inside_the_block_does_not_finish_the_job_with_half_its_writes(db, use, library):
    app = use(library)

    def handler(job):
        with job.finish(app.db):
            app.execute(INSERT)
            if job.attempt == 1:
                app.db.commit()
            app.execute(INSERT)

    worker, job_id = worker_for(db.url, handler), task.enqueue(db, 1)
    assert_refused(db, testing.run(worker, job_id), "commit()")
    assert (testing.run(worker, job_id).status, db.effects()) == ("done", [1, 1])


def test_a_commit_in_plain_sql_is_reported(db):
    def handler(job):
        with job.finish() as tx:
            insert(tx, 1)
            tx.execute("COMMIT")

    outcome = run_once(db, handler)
    assert (outcome.status, type(outcome.error), db.effects()) == ("done", fenceq.TransactionError, [1])


def test_django_without_autocommit_is_refused(db, use):
    app = use(Django)
    transaction.set_autocommit(False)

    def handler(job):
        with job.finish(connection):
            app.execute(INSERT)

    assert_refused(db, run_once(db, handler), "must open its own transaction")


@pytest.mark.parametrize("mistake", ["none", "stale", "swallowed", "set_rollback"])
def test_django_runs_its_hooks_only_after_a_real_commit(db, use, mistake):
    app, hooks = use(Django), []

    def handler(job):
        if mistake == "stale":
            db.execute("SELECT set_config('fenceq.notify', 'off', true), fenceq.expire_lease(%s)", [job.id])
        with suppress(fenceq.Error), job.finish(connection):
            transaction.on_commit(lambda: hooks.append("ran"))
            app.execute(INSERT)
            if mistake == "swallowed":
                with suppress(django.db.Error):
                    app.execute("SELECT 1 / 0")
            if mistake == "set_rollback":
                transaction.set_rollback(True)

    status = {"none": "done", "stale": "lost"}.get(mistake, "retrying")
    assert run_once(db, handler).status == status
    assert (hooks, db.effects()) == ((["ran"], [1]) if mistake == "none" else ([], []))


def test_a_django_hook_that_raises_leaves_the_job_done(db, use):
    app = use(Django)

    def handler(job):
        with job.finish(connection):
            app.execute(INSERT)
            transaction.on_commit(lambda: 1 / 0)

    outcome = run_once(db, handler)
    assert (outcome.status, type(outcome.error), db.effects()) == ("done", ZeroDivisionError, [1])


def test_a_worker_closes_djangos_broken_connection_after_a_job(db, use):
    app = use(Django)

    def handler(job):
        app.execute("SELECT pg_terminate_backend(pg_backend_pid())" if job.args == 1 else INSERT)

    with running(db.url, handler, concurrency=1) as worker:
        task.enqueue(db, 1, max_attempts=1)
        assert worker.outcome().status == "failed"
        task.enqueue(db, 2)
        assert worker.outcome().status == "done"


def test_the_helpers_find_the_database_of_a_connection(db, use):
    use(Django)
    worker = worker_for("dbname=elsewhere", lambda job: None)
    assert testing.run(worker, task.enqueue(connection, 1), db=connection).status == "done"


@pytest.mark.parametrize("forget", [lambda job: job.finish(), lambda job: job.checkpoint(1)])
def test_a_fence_without_with_fails_the_attempt(db, forget):
    assert_refused(db, run_once(db, lambda job: [forget(job)].clear()), "in a with statement")


def test_psycopgs_rollback_exception_is_not_swallowed(db):
    def handler(job):
        with job.finish() as tx:
            insert(tx, 1)
            raise psycopg.Rollback

    assert_refused(db, run_once(db, handler), "rolled back")


def test_fenced_writes_do_not_nest(db):
    def handler(job):
        with job.checkpoint(1), job.finish() as tx:
            insert(tx, 1)

    assert_refused(db, run_once(db, handler), "cannot nest")


def test_a_swallowed_failure_of_finish_does_not_finish_the_job(db):
    def handler(job):
        with suppress(psycopg.Error), job.finish() as tx:
            insert(tx, None)

    assert_refused(db, run_once(db, handler), "not-null")


def test_a_deferred_constraint_fails_the_attempt(db):
    db.execute("ALTER TABLE effects ADD UNIQUE (n) DEFERRABLE INITIALLY DEFERRED")

    def handler(job):
        with job.finish() as tx:
            insert(tx, 1)
            insert(tx, 1)

    assert_refused(db, run_once(db, handler), "duplicate key")


@pytest.mark.parametrize(("lost", "effects"), [("request", [2]), ("reply", [1, 2])])
def test_a_lost_commit_of_a_checkpoint_is_settled(db, proxy, lost, effects):
    def handler(job):
        with suppress(psycopg.OperationalError), job.checkpoint("first") as tx:
            insert(tx, 1)
            proxy.lose(lost, "COMMIT")
        with job.finish(result=job.last_checkpoint) as tx:
            insert(tx, 2)

    outcome = run_once(db, handler, proxy.url)
    assert (outcome.status, db.effects()) == ("done", effects)
    assert db.job(outcome.job_id, "result") == ("first" if lost == "reply" else None)


def test_a_lost_commit_that_cannot_be_settled_gives_the_job_up(db, proxy):
    def handler(job):
        with job.checkpoint("same"):
            pass
        with suppress(fenceq.LeaseLost), job.checkpoint("same"):
            proxy.lose("reply", "COMMIT")
        with job.finish() as tx:
            insert(tx, 1)

    assert (run_once(db, handler, proxy.url).status, db.effects()) == ("lost", [])


def test_a_checkpoint_that_may_have_landed_is_not_called_refused(db, proxy):
    def handler(job):
        with job.checkpoint(1) as tx:
            insert(tx, 1)
            tx.execute("SELECT fenceq.expire_lease(%s)", [job.id])  # the lease ends with the COMMIT
            proxy.lose("reply", "COMMIT")

    assert (run_once(db, handler, proxy.url).error.verdict, db.effects()) == ("unsettled", [1])


@pytest.mark.parametrize("then", ["finish", "return"])
def test_a_checkpoint_that_a_failover_lost_is_noticed(db, then):
    def handler(job):
        with job.checkpoint(1):
            pass
        db.execute("UPDATE fenceq.live_job SET checkpoint = NULL")
        if then == "finish":
            with job.finish() as tx:
                insert(tx, 1)

    outcome = run_once(db, handler)
    assert (outcome.error.verdict, db.job(outcome.job_id), db.effects()) == ("rewound", "running", [])


def test_what_is_no_connection_is_named(db, use):
    with pytest.raises(TypeError, match=r"not sqlalchemy\.engine\.base\.Engine"):
        task.enqueue(use(Session).engine, 1)
    with pytest.raises(TypeError, match="needs the driver psycopg 3"):
        task.enqueue(orm.Session(sqlalchemy.create_engine("sqlite://")), 1)
