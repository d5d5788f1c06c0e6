/** Milliseconds as PostgreSQL's interval. */
export function interval(ms: number | undefined): string | null {
  if (ms === undefined) return null;
  if (!Number.isFinite(ms)) throw new RangeError(`a duration must be a number of milliseconds, and not ${ms}`);
  return `${(ms / 1000).toFixed(6)} s`;
}

/** How long to pause after that many failures in a row. */
export function backoffMs(failures: number): number {
  return Math.min(5 * 2 ** failures, 1000) * (1 - Math.random() / 2);
}

/** Wakes one sleeper. A ring with nobody asleep is kept for the next sleep. */
export class Bell {
  #rung = false;
  #wake: (() => void) | undefined;

  ring(): void {
    this.#rung = true;
    this.#wake?.();
  }

  /** Sleeps until the bell rings, or for `ms` at most. */
  async sleep(ms = Infinity): Promise<void> {
    if (!this.#rung) {
      let timer: NodeJS.Timeout | undefined;
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
        timer = setTimeout(resolve, Math.min(ms, 2 ** 31 - 1));
      });
      clearTimeout(timer);
    }
    this.#rung = false;
    this.#wake = undefined;
  }
}
