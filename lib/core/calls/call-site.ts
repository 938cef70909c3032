/** Where in the source a call is made. In a transaction, a loop may meet a key twice from there. */
export class CallSite {
  private readonly frame: { stack?: string } = {};

  /**
   * @param origin A decorated method, or the work that `withLock` was given.
   * @param entry The function whose caller is meant, if `origin` does not tell it.
   */
  constructor(
    private readonly origin: { toString(): string },
    entry?: (...args: never[]) => unknown,
  ) {
    if (!entry) return;
    const { stackTraceLimit } = Error;
    Error.stackTraceLimit = 1;
    Error.captureStackTrace(this.frame, entry);
    Error.stackTraceLimit = stackTraceLimit;
  }

  /** The work counts too, because a helper of the user's may make every `withLock` call. */
  equals(other: CallSite | undefined): boolean {
    if (other === this) return true;
    const { stack } = this.frame;
    if (stack === undefined || stack !== other?.frame.stack) return false;
    return String(this.origin) === String(other.origin);
  }
}
