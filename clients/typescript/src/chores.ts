// What a worker does now and then, besides its jobs.
import { row, type Connection } from "./database.js";

/** Returns how many milliseconds may pass before the next call. */
export async function maintain(connection: Connection): Promise<number> {
  const { more } = await row<{ more: boolean }>(connection, "SELECT bool_or(more) AS more FROM fenceq.maintain()");
  return more ? 10 : Infinity;
}

/** Returns how many milliseconds remain until the next tick. */
export async function fireSchedules(connection: Connection): Promise<number> {
  const text = "SELECT ceil(1000 * extract(epoch FROM fenceq.fire_schedules()))::text AS ms";
  const { ms } = await row<{ ms: string | null }>(connection, text);
  return ms === null ? Infinity : Number(ms);
}

export async function ping(connection: Connection): Promise<void> {
  await row(connection, "SELECT 1");
}

/** Says whether a job of those kinds is due or running in any of the queues. */
export async function isBusy(connection: Connection, queues: string[], kinds: string[]): Promise<boolean> {
  const text = `
    SELECT bool_or(fenceq.queue_busy(queue, ARRAY(SELECT jsonb_array_elements_text($2::jsonb)))) AS busy
    FROM jsonb_array_elements_text($1::jsonb) AS queue`;
  return (await row<{ busy: boolean }>(connection, text, JSON.stringify(queues), JSON.stringify(kinds))).busy;
}
