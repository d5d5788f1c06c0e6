const stringsAndNumbers = /"[^"\\]*(?:\\.[^"\\]*)*"|-?[\d.]+/g;

/** Reads jsonb. An integer that a number would round comes as a string, as pg does for bigint. */
export function fromJson(text: string | null): unknown {
  if (text === null) return undefined;
  return JSON.parse(/\d{16}/.test(text) ? text.replace(stringsAndNumbers, quoteIfRounded) : text);
}

function quoteIfRounded(token: string): string {
  if (!/^-?\d{16,}$/.test(token)) return token;
  return Number(token).toLocaleString("en", { useGrouping: false }) === token ? token : `"${token}"`;
}

/** Writes jsonb. `undefined` becomes SQL's NULL. */
export function toJson(value: unknown): string | null {
  return JSON.stringify(value) ?? null;
}
