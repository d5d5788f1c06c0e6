// A member of the fleet in tests/chaos, with the transfers, ticks, flows and errands that its Go workers have.
// The handlers ignore job.signal, so that only the fence can stop a stale attempt.
import { writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import {
  defineJob,
  defineSignal,
  enqueueMany,
  LeaseLost,
  RetryAfter,
  Worker,
  type Job,
  type PgTransaction,
} from "fenceq";

/** Go leaves out the fields that are zero. Its durations are in nanoseconds. */
interface Args {
  N?: number;
  Source?: number;
  Target?: number;
  Amount?: number;
  Steps?: number;
  Think?: number;
  Receipt?: string;
  Waits?: string[];
  Flow?: number;
  AfterStep?: number;
  AddsSibling?: boolean;
}

const config = JSON.parse(process.env.FENCEQ_CHAOS_WORKER!) as { URL: string; Name: string; Lease: number };
const errand = defineJob<Args>("errand", { queue: "errands", maxAttempts: 1000 });
const proceed = defineSignal<number>("proceed");

function report(what: "c" | "r" | "f", jobId: string, epoch: string, step: number): void {
  writeSync(1, `${what} ${jobId} ${epoch} ${step}\n`);
}

/** Reports the answer to a step's write, if there was one. */
async function reported(job: Job<Args>, step: number, write: () => Promise<unknown>): Promise<void> {
  try {
    if ((await write()) !== "replayed") report("c", job.id, job.epoch, step);
  } catch (error) {
    if (error instanceof LeaseLost && error.verdict !== "unsettled") report("r", job.id, job.epoch, step);
    throw error;
  }
}

/** The effect of one step. It locks the accounts in the order of their ids. */
async function move(tx: PgTransaction, job: Job<Args>, step: number): Promise<void> {
  const { N, Source = 0, Target = 0, Amount = 0, Steps, Receipt } = job.args;
  const changes = [
    [Source, -Amount],
    [Target, Amount],
  ];
  for (const change of Source < Target ? changes : changes.toReversed()) {
    await tx.query("UPDATE chaos.accounts SET balance = balance + $2 WHERE id = $1", change);
  }
  await tx.query(
    "INSERT INTO chaos.ledger (job_id, epoch, n, step, source, target, amount) VALUES ($1, $2, $3, $4, $5, $6, $7)",
    [job.id, job.epoch, N, step, Source, Target, Amount],
  );
  if (step === Steps && Receipt)
    await defineJob<Args>(Receipt).enqueue(tx, { N }, { queue: "receipts", maxAttempts: 1000 });
}

function think(job: Job<Args>): Promise<void> {
  return sleep((job.args.Think ?? 0) / 1e6);
}

function finish(job: Job<Args>): Promise<void> {
  const step = job.args.Steps!;
  return reported(job, step, () => job.finish((tx) => move(tx, job, step)));
}

async function transfer(job: Job<Args>): Promise<void> {
  for (let step = Number(job.lastCheckpoint ?? 0) + 1; step < job.args.Steps!; step++) {
    await think(job);
    await reported(job, step, () => job.checkpoint(step, (tx) => move(tx, job, step)));
  }
  await think(job);
  await finish(job);
}

async function flow(job: Job<Args>): Promise<void> {
  for (const [i, wait] of job.args.Waits!.entries()) {
    const step = i + 1;
    await reported(job, step, async () => {
      const epoch = await job.write(`move ${step}`, async (tx) => {
        await move(tx, job, step);
        const args = { Flow: Number(job.id), AfterStep: step };
        const children = [args, { ...args, AddsSibling: true }].map((each) =>
          errand.request(each, { parentId: job.id }),
        );
        if (wait === "signal") await errand.enqueue(tx, args);
        if (wait === "children") await enqueueMany(tx, children);
        return Number(job.epoch);
      });
      return String(epoch) === job.epoch ? "written" : "replayed";
    });
    await think(job);
    const name = `wait ${step}`;
    if (wait === "timer") await job.sleep(name, 100);
    if (wait === "timeout") await job.waitForSignal(name, proceed, { timeoutMs: 100 });
    if (wait === "signal") await job.waitForSignal(name, proceed);
    if (wait === "children") await job.waitForChildren(name);
  }
  await finish(job);
}

async function runErrand(job: Job<Args>): Promise<void> {
  const { Flow, AfterStep, AddsSibling } = job.args;
  if (AddsSibling) await job.finish((tx) => errand.enqueue(tx, { Flow, AfterStep }, { parentId: job.parentId }));
  else if (!job.parentId) await job.finish((tx) => proceed.send(tx, String(Flow), Number(job.epoch)));
}

const runs = { transfer, flow, errand: runErrand, tick: async (job: Job<Args>) => job.setResult(Number(job.epoch)) };
const handlers = Object.entries(runs).map(([kind, run]) =>
  defineJob<Args>(kind).handle((job) =>
    run(job).catch((cause: unknown) => Promise.reject(new RetryAfter(50, "the step failed", { cause }))),
  ),
);

process.stdin.resume().on("end", () => process.exit()); // the harness is gone
const pool = new pg.Pool({ connectionString: config.URL, application_name: config.Name, max: 6 });
// A worker may refuse to start while the server is down. Once it has worked it must never stop.
const state = { hasWorked: false };
while (!state.hasWorked) {
  const worker = new Worker({
    pool,
    handlers,
    queues: { transfers: 4, limited: 4, ticks: 200, flows: 8, errands: 4 },
    leaseMs: config.Lease / 1e6,
    owner: config.Name,
    logger: { warn() {}, error: console.error },
    onOutcome({ status, jobId, epoch }) {
      state.hasWorked = true;
      if (status === "done") report("f", jobId, epoch, 0);
    },
  });
  await worker.run().catch(console.error);
  await sleep(50);
}
process.exit(1);
