/** A request and the means to answer it. */
export interface Job<Request, Answer> {
  readonly request: Request;
  readonly answer: Promise<Answer>;
  readonly resolve: (answer: Answer) => void;
  readonly reject: (error: unknown) => void;
}

/** Requests that have not been sent yet, in order of arrival. */
export class Backlog<Request, Answer> {
  private readonly jobs = new Map<string, Job<Request, Answer>>();

  get size(): number {
    return this.jobs.size;
  }

  /** A repeat shares the first one's answer, so that retries cannot swamp a slow server. */
  add(id: string, request: Request): Promise<Answer> {
    const waiting = this.jobs.get(id);
    if (waiting) return waiting.answer;
    let resolve!: (answer: Answer) => void;
    let reject!: (error: unknown) => void;
    const answer = new Promise<Answer>((...settlers) => ([resolve, reject] = settlers));
    this.jobs.set(id, { request, answer, resolve, reject });
    return answer;
  }

  /** Removes up to `most` from the front, and stops at the first that does not fit. */
  take(most: number, fits?: (request: Request) => boolean): Job<Request, Answer>[] {
    const taken: Job<Request, Answer>[] = [];
    for (const [id, job] of this.jobs) {
      if (taken.length === most || fits?.(job.request) === false) break;
      this.jobs.delete(id);
      taken.push(job);
    }
    return taken;
  }
}
