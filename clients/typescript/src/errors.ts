import { inspect } from "node:util";

/** This attempt can commit nothing more. Let it pass: the worker drops the job. */
export class LeaseLost extends Error {
  override name = "LeaseLost";

  /** @param verdict The fence's verdict, or `rewound` after a failover, or `unsettled` if a COMMIT's fate is unknown. */
  constructor(
    readonly jobId: string,
    readonly verdict: string,
    options?: ErrorOptions,
  ) {
    super(`job ${jobId}: lease lost: ${verdict}`, options);
  }
}

/** The job has begun to wait. Let it pass: the handler runs again from the top when the wait is over. */
export class Suspended extends Error {
  override name = "Suspended";
}

/** Throw it to fail the job with no further attempt. */
export class PermanentFailure extends Error {
  override name = "PermanentFailure";
}

/** Throw it to fail the attempt, and choose when the next one is due. */
export class RetryAfter extends Error {
  override name = "RetryAfter";

  constructor(
    readonly delayMs: number,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** Throw it to hand the job back for a while, at no cost in attempts. */
export class Snooze extends Error {
  override name = "Snooze";

  constructor(readonly delayMs: number) {
    super(`snoozed for ${delayMs} ms`);
  }
}

/** An error's message, and those of its causes: an ORM keeps the server's own words there. */
export function describe(error: unknown): string {
  const parts: string[] = [];
  for (let cause = error, depth = 0; depth < 5; depth++) {
    if (!(cause instanceof Error)) {
      parts.push(typeof cause === "string" ? cause : inspect(cause));
      break;
    }
    parts.push(cause.message || (cause instanceof AggregateError ? describe(cause.errors[0]) : cause.name));
    if (cause.cause === undefined) break;
    cause = cause.cause;
  }
  return parts.join(": ").replaceAll("\0", "\ufffd"); // PostgreSQL's text holds no NUL
}
