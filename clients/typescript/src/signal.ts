import { row, type Connection } from "./database.js";
import { toJson } from "./json.js";

/** A message that a job can wait for. */
export interface Signal<Payload> {
  readonly name: string;
  /**
   * Sends it, in the connection's transaction if it has one. It is kept until a wait takes it.
   * False if the job has ended, or has had a signal with that `uniqueKey`.
   */
  send(connection: Connection, jobId: string, payload: Payload, options?: { uniqueKey?: string }): Promise<boolean>;
}

export function defineSignal<Payload = void>(name: string): Signal<Payload> {
  return {
    name,
    async send(connection, jobId, payload, { uniqueKey } = {}) {
      const text = "SELECT fenceq.send_signal($1::text::bigint, $2::text, $3::text::jsonb, $4::text) AS sent";
      return (await row<{ sent: boolean }>(connection, text, jobId, name, toJson(payload), uniqueKey ?? null)).sent;
    },
  };
}
