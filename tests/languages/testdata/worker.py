"""The Python package, set up as the conformance suite's worker."""

import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

import fenceq


@dataclass
class Batch:
    id: int
    folder: str
    parts: int


worker = fenceq.Worker(
    concurrency=1,
    lease=float(os.environ["LEASE_SECONDS"]),
    poll=float(os.environ["POLL_SECONDS"]),
    grace=0,
    version="0.0.0",
)


@worker.handle(fenceq.Kind("import_batch", Batch))
def import_batch(job):
    batch = job.args
    for part in range(job.last_checkpoint or 0, batch.parts):
        amount = await_amount(job, Path(batch.folder, str(part)))
        with job.checkpoint(part + 1) as tx:
            tx.execute("INSERT INTO batch_parts VALUES (%s, %s, %s)", [batch.id, part, amount])
    amount = await_amount(job, Path(batch.folder, "total"))
    with job.finish() as tx:
        tx.execute("INSERT INTO batch_totals VALUES (%s, %s)", [batch.id, amount])


def await_amount(job, file):
    while not file.exists():
        job.check()
        time.sleep(0.05)
    text = file.read_text().strip()
    if not re.fullmatch("[0-9]+", text):
        raise ValueError(f"not an amount: {text}")
    return int(text)


worker.run()
