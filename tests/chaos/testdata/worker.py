"""The Python package as a member of the fleet. It mirrors workload_test.go and workflow_test.go."""

import json
import os
import sys
import threading
import time
from contextlib import contextmanager, suppress

import psycopg
from psycopg.conninfo import make_conninfo

import fenceq
from fenceq import workflow

config = json.loads(os.environ["FENCEQ_CHAOS_WORKER"])
errand = fenceq.Kind("errand", dict, queue="errands", max_attempts=1000)
proceed = workflow.Signal("proceed", int)


def report(what, job_id, epoch, step=0):
    os.write(1, f"{what} {job_id} {epoch} {step}\n".encode())


def on_end(outcome):
    if outcome.status == "done":
        report("f", outcome.job_id, outcome.epoch)


@contextmanager
def refusal_reported(job, step):
    """Report a refusal by the fence. After any other verdict, a COMMIT that got no answer may have landed."""
    ran = []
    try:
        yield ran
    except fenceq.LeaseLost as lost:
        if not ran and lost.verdict in ("expired", "superseded"):
            report("r", job.id, job.epoch, step)
        raise


def move(tx, job, step):
    args = job.args
    source, target, amount = args.get("Source", 0), args.get("Target", 0), args["Amount"]
    for account, change in sorted([(source, -amount), (target, amount)]):
        tx.execute("UPDATE chaos.accounts SET balance = balance + %s WHERE id = %s", [change, account])
    tx.execute(
        "INSERT INTO chaos.ledger (job_id, epoch, n, step, source, target, amount) VALUES (%s, %s, %s, %s, %s, %s, %s)",
        [job.id, job.epoch, args["N"], step, source, target, amount],
    )
    if step == args["Steps"] and args.get("Receipt"):
        fenceq.Kind(args["Receipt"], dict, queue="receipts", max_attempts=1000).enqueue(tx, {"N": args["N"]})


def think(job):
    time.sleep(job.args.get("Think", 0) / 1e9)


def make_step(job, step):
    with refusal_reported(job, step) as ran, job.checkpoint(step) if step < job.args["Steps"] else job.finish() as tx:
        ran.append(True)
        move(tx, job, step)
    report("c", job.id, job.epoch, step)


def transfer(job):
    """It never calls job.check, so that only the database can stop a stale attempt."""
    for step in range((job.last_checkpoint or 0) + 1, job.args["Steps"] + 1):
        think(job)
        make_step(job, step)


def flow(job):
    for step, wait in enumerate(job.args["Waits"], 1):
        flow_step(job, step, wait)
        think(job)
        name = f"wait {step}"
        if wait == "timer":
            workflow.sleep(job, name, 0.1)
        elif wait == "timeout":
            with suppress(workflow.Timeout):
                proceed.wait(job, name, timeout=0.1)
        elif wait == "signal":
            proceed.wait(job, name)
        elif wait == "children":
            workflow.wait_for_children(job, name)
    make_step(job, job.args["Steps"])


def flow_step(job, step, wait):
    def work(tx):
        move(tx, job, step)
        args = {"N": 0, "Flow": job.id, "AfterStep": step}
        if wait == "signal":
            errand.enqueue(tx, args)
        elif wait == "children":
            both = [args, args | {"AddsSibling": True}]
            fenceq.enqueue_many(tx, [errand.request(each, parent_id=job.id) for each in both])
        return job.epoch

    if workflow.write(job, f"move {step}", work) == job.epoch:  # and not for a replay
        report("c", job.id, job.epoch, step)


def run_errand(job):
    args = job.args
    if args.get("AddsSibling"):
        with job.finish() as tx:
            errand.enqueue(tx, args | {"AddsSibling": False}, parent_id=job.parent_id)
    elif job.parent_id is None:
        with job.finish() as tx:
            proceed.send(tx, args["Flow"], job.epoch)


def retried_soon(handler):
    def run(job):
        try:
            return handler(job)
        except psycopg.Error as error:
            raise fenceq.Retry(str(error), after=0.05) from error

    return run


def exit_with_the_harness():
    sys.stdin.read()
    os._exit(0)


worker = fenceq.Worker(
    make_conninfo(config["URL"], application_name=config["Name"]),
    queues=["transfers", "limited", "ticks", "shared", "flows", "errands"],
    concurrency=4,
    connections=4,
    lease=config["Lease"] / 1e9,
    name=config["Name"],
    on_end=on_end,
)
handlers = {"tick": lambda job: job.epoch, "errand": run_errand, "flow": flow, "grouped flow": flow}
for kind, handler in (handlers | dict.fromkeys(["transfer", "grouped", "batched"], transfer)).items():
    worker.handle(fenceq.Kind(kind, dict))(retried_soon(handler))

threading.Thread(target=exit_with_the_harness, daemon=True).start()
while True:  # it may refuse to start while the server is down
    with suppress(psycopg.OperationalError):
        worker.run()
    time.sleep(0.05)
