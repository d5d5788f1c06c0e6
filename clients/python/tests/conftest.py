"""Gives each test a database of its own, on the throwaway server that `make python` starts."""

import os
import uuid
from contextlib import contextmanager
from urllib.parse import urlsplit

import psycopg
import pytest

import fenceq
from support import Database, Proxy


@pytest.fixture(scope="session")
def server():
    """The URL of a database that the Go migrator has installed."""
    if "FENCEQ_TEST_DATABASE_URL" not in os.environ:
        pytest.exit("run these tests with make python", 2)
    return os.environ["FENCEQ_TEST_DATABASE_URL"]


@contextmanager
def new_database(server, template):
    name = f"python_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        yield urlsplit(server)._replace(path=f"/{name}").geturl()
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def template(server):
    with new_database(server, "template0") as url:
        fenceq.migrate(url)
        with psycopg.connect(url) as conn:
            conn.execute("CREATE TABLE effects (id serial PRIMARY KEY, n int NOT NULL)")
        yield urlsplit(url).path[1:]


@pytest.fixture
def db(server, template):
    with new_database(server, template) as url, Database.connect(url, autocommit=True) as conn:
        conn.url = url
        yield conn


@pytest.fixture
def empty(server):
    with new_database(server, "template0") as url, Database.connect(url, autocommit=True) as conn:
        conn.url = url
        yield conn


@pytest.fixture
def proxy(db):
    proxy = Proxy(db.url)
    yield proxy
    proxy.close()
