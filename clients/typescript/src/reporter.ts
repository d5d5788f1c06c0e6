import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { row, type Connection } from "./database.js";
import type { Settings } from "./settings.js";

const everyMs = 10_000;

const reportWorker = `
  SELECT fenceq.report_worker(
    worker => $1::text, queues => ARRAY(SELECT jsonb_array_elements_text($2::jsonb)),
    kinds => ARRAY(SELECT jsonb_array_elements_text($3::jsonb)), version => $4::text,
    running => $5::int, concurrency => $6::int, instance => $7::text, stopped => $8::boolean)`;

/** Keeps the worker's row in the view workers. No work depends on it, so a failure is only logged. */
export class Reporter {
  readonly #instance = randomUUID();

  constructor(
    private readonly settings: Settings,
    private readonly connection: Connection,
    private readonly running: () => number,
    private readonly onError: (error: unknown) => void,
  ) {}

  async run(stopping: AbortSignal, stopped: AbortSignal): Promise<void> {
    while (!stopping.aborted) {
      await this.#report(false);
      await sleep(everyMs, undefined, { signal: stopping }).catch(() => {});
    }
    while (true) {
      const last = stopped.aborted; // if the drain ends during a report, that one is out of date
      // After a failure the drain is not reported further: a silent database would hold up the stop again.
      if ((await this.#report(true)) === 0 || last) return;
      await sleep(everyMs, undefined, { signal: stopped }).catch(() => {});
    }
  }

  /** Returns how many jobs it has reported as running, which is none after a failure. */
  async #report(stopped: boolean): Promise<number> {
    const { owner, queues, handlers, version } = this.settings;
    const names = [Object.keys(queues), handlers.map((handler) => handler.kind)].map((list) => JSON.stringify(list));
    const running = this.running();
    const concurrency = Object.values(queues).reduce((sum, each) => sum + each);
    const values = [owner, ...names, version || null, String(running), String(Math.min(concurrency, 2 ** 31 - 1))];
    try {
      await row(this.connection, reportWorker, ...values, this.#instance, String(stopped));
      return running;
    } catch (error) {
      this.onError(error);
      return 0;
    }
  }
}
