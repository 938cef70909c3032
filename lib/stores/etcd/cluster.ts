import { wasNotRun, wasTurnedDown } from './etcd-errors.js';
import type { EtcdTarget } from './etcd-source.js';
import { Member, type Calls, type WatchStream } from './member.js';

/** Uses one member until it fails, and then the next. */
export class Cluster {
  /** The leader's term, as of the last answer. */
  term = 0;
  private current: Member | undefined;
  /** Members that were given up while calls to them were under way. */
  private former: Member[] = [];
  private hostIndex: number;
  private closed = false;

  constructor(
    private readonly target: EtcdTarget,
    private readonly timeout: number,
    /** Called when another member is used, or another leads. */
    private readonly onMove: () => void,
  ) {
    this.hostIndex = Math.floor(Math.random() * target.hosts.length);
  }

  async call<M extends keyof Calls>(method: M, request: Calls[M][0]): Promise<Calls[M][1]> {
    for (let retries = this.target.hosts.length; ; retries--) {
      const member = this.member();
      try {
        const response = await member.call(method, request);
        this.noteTerm(Number(response.header.raft_term));
        return response;
      } catch (error) {
        if (member === this.current && !wasTurnedDown(error)) this.moveOn();
        if (retries === 0 || !wasNotRun(error)) throw error;
      }
    }
  }

  async openWatch(): Promise<WatchStream> {
    return this.member().openWatch();
  }

  close(): void {
    this.closed = true;
    this.moveOn();
    for (const member of this.former) member.cancelCalls();
  }

  private noteTerm(term: number): void {
    const hasChanged = this.term > 0 && term !== this.term;
    this.term = term;
    if (hasChanged) this.onMove();
  }

  private member(): Member {
    if (this.closed) throw new Error('the connection to etcd is closed');
    const { hosts } = this.target;
    const host = hosts[this.hostIndex % hosts.length]!;
    return (this.current ??= new Member(host, this.target, this.timeout));
  }

  private moveOn(): void {
    if (!this.current) return;
    this.current.close();
    this.former = [...this.former, this.current].filter((member) => !member.isIdle);
    this.current = undefined;
    this.hostIndex++;
    this.onMove();
  }
}
