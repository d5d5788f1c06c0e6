// What an error from PostgreSQL means, whichever library has wrapped it.

interface ServerError {
  code: string;
  detail: string;
}

/** Finds the server's part of an error. Drizzle keeps it in `cause`, and Prisma in `meta.driverAdapterError.cause`. */
export function serverError(error: unknown, depth = 0): ServerError | undefined {
  if (typeof error !== "object" || error === null || depth > 5) return undefined;
  const fields: Record<string, unknown> = { ...error };
  const code = fields.originalCode ?? (fields.severity === undefined ? undefined : fields.code);
  if (typeof code === "string") return { code, detail: typeof fields.detail === "string" ? fields.detail : "" };
  const cause = "cause" in error ? error.cause : undefined;
  return serverError(cause ?? fields.meta ?? fields.driverAdapterError, depth + 1);
}

/** Says whether the error has one of these codes, or is in one of these classes. */
export function hasCode(error: unknown, ...prefixes: string[]): boolean {
  const code = serverError(error)?.code;
  return code !== undefined && prefixes.some((prefix) => code.startsWith(prefix));
}

/** A serialization failure or a deadlock: nothing was written. */
export function isConflict(error: unknown): boolean {
  return hasCode(error, "40001", "40P01");
}

/** The network broke, or the server has shut down or is no longer the primary. */
export function needsReconnect(error: unknown): boolean {
  return serverError(error) === undefined || hasCode(error, "08", "57P", "25006", "25P03", "25P04");
}

/** A call of fenceq's own may succeed if it is repeated. */
export function isTransient(error: unknown): boolean {
  return needsReconnect(error) || hasCode(error, "40", "53", "55P03", "57", "58");
}
