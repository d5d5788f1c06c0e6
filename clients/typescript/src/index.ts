export type { Connection, Database, PgTransaction } from "./database.js";
export { LeaseLost, PermanentFailure, RetryAfter, Snooze, Suspended } from "./errors.js";
export type { Job, Outcome, Progress, SignalAnswer } from "./job.js";
export { defineJob, deleteSchedule, enqueueMany, type Handler, type JobKind, type JobRequest } from "./kind.js";
export { migrate } from "./migrate.js";
export type { JobOptions, ScheduleOptions } from "./options.js";
export type { WorkerOptions } from "./settings.js";
export { defineSignal, type Signal } from "./signal.js";
export { Worker } from "./worker.js";
