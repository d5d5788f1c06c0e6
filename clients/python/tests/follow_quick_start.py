"""Follows the quick start of the page that it is given, in the current folder, with the installed package."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

import fenceq

assert shutil.which("go") is None
assert "site-packages" in fenceq.__file__

page = Path(sys.argv[1]).read_text()
program, commands = re.search(r"```python\n(.*?)```.*?```sh\n(.*?)```", page, re.DOTALL).groups()
Path("shop.py").write_text(program)

with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as admin:
    admin.execute("CREATE DATABASE shop")
os.environ["DATABASE_URL"] = urlsplit(os.environ["DATABASE_URL"])._replace(path="/shop").geturl()

*setup, work = [line.split() for line in commands.splitlines()]
for command in setup:
    subprocess.run(command, check=True)
with subprocess.Popen(work, stdout=subprocess.PIPE, text=True) as worker:
    watchdog = threading.Timer(60, worker.kill)
    watchdog.start()
    said = worker.stdout.readline().strip()
    worker.send_signal(signal.SIGINT)
    status = worker.wait()
    watchdog.cancel()
assert said and f"It prints `{said}`" in page, said
assert status == 0
with psycopg.connect(os.environ["DATABASE_URL"]) as conn:
    assert conn.execute("SELECT order_id, state FROM invoices, fenceq.jobs").fetchall() == [(1, "done")]
print(said)
