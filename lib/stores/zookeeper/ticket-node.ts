import type { Ticket } from '../../contract/index.js';
import { WAITER_LEASE } from '../common/waiter-lease.js';
import { OwnRecord } from '../ordered/records.js';
import { EPHEMERAL, EPHEMERAL_SEQUENTIAL, PERSISTENT } from './client.js';
import type { Client, Writes } from './client.js';
import { FIRST_SEQUENCE, KEPT, LAST_SEQUENCE, stemOf, tokenOf, writeData } from './layout.js';
import type { OwnNode } from './own-nodes.js';
import type { Session } from './session.js';
import type { Sessions } from './sessions.js';
import { codeOf, ignoring, NO_NODE, NODE_EXISTS, NOT_EMPTY } from './zookeeper-errors.js';

/**
 * The share of a session that an answer guarantees. A follower tells the leader of a client's signs
 * of life only every half tick, which is up to a quarter of a session. If it is cut off first, the
 * leader counts from the sign before, which is up to a third of a session older.
 */
const SURE_SHARE = 0.4;

let attempts = 0;

/** The ephemeral node of a ticket that joined the queue itself. */
export class TicketNode extends OwnRecord implements OwnNode {
  readonly parent: string;
  readonly stem: string;
  id = '';
  fencingToken = 0;
  sentAt = 0;
  /** It created the key's node, so it is likely to be the last to leave too. */
  private createdParent = false;
  private session: Session;

  constructor(
    ticket: Ticket,
    private readonly sessions: Sessions,
    private readonly onUnsent: () => void,
  ) {
    super(ticket);
    this.parent = sessions.tree.parentOf(ticket.key);
    this.stem = stemOf(ticket, attempts++);
    this.session = sessions.lasting(ticket.ttl);
  }

  get validFor(): number {
    return this.session.timeout * SURE_SHARE;
  }

  client(): Promise<Client> {
    return this.session.client();
  }

  async create(seemsFree: boolean): Promise<void> {
    try {
      if (!seemsFree || !(await this.createWithParent())) await this.createInQueue();
    } catch (error) {
      this.session.nodes.abandon(this);
      throw error;
    }
    this.touch();
  }

  /** A read would not do: a server that is cut off answers reads after the session has expired. */
  async keep(granting: boolean): Promise<boolean> {
    const { ticket, path } = this;
    const moves = granting && !this.hasFullLease;
    if (!(moves ? await this.prepareMove() : this.touch())) return false;
    const isThere = await this.inBatch((transaction, acl) => {
      // A node cannot change its session, but nobody sees it missing within one transaction.
      if (moves) transaction.remove(path).create(path, this.data, acl, EPHEMERAL);
      // The time of the node's last write tells when the lock was acquired.
      else if (granting) transaction.setData(path, this.data);
      else transaction.check(path);
    }).then(() => true, ignoring(NO_NODE));
    if (moves) this.hasFullLease = true;
    if (!isThere || !this.touch()) return false;
    return !granting || ticket.holdAtLeast === 0 || this.writeTwin(ticket.holdAtLeast);
  }

  async leave(keepFor: number): Promise<boolean> {
    try {
      if (keepFor > 0) await this.writeTwin(keepFor);
      const wasThere = await this.remove();
      if (keepFor === 0 && this.ticket.holdAtLeast > 0) {
        await this.sessions.tree.remove(await this.client(), this.parent, [this.id + KEPT]);
      }
      return wasThere;
    } finally {
      // If the node is still there, the session tries again later.
      this.session.nodes.abandon(this);
    }
  }

  async detach(keeper: string, keepFor: number): Promise<boolean> {
    if (!this.touch()) return false;
    const wasThere = await this.writeTwin(keepFor, keeper);
    this.session.nodes.forget(this);
    return wasThere;
  }

  private get path(): string {
    return `${this.parent}/${this.id}`;
  }

  private get data(): Buffer {
    const { key, about } = this.ticket;
    return writeData({ key, about, fencingToken: this.fencingToken || undefined });
  }

  /** Has the session keep the node for another while. Answers false if it has been given up. */
  private touch(): boolean {
    const { nodes, timeout } = this.session;
    const life = this.hasFullLease ? timeout : this.patience;
    return nodes.wantUntil(this, performance.now() + life);
  }

  private belongTo(session: Session): void {
    this.session.nodes.forget(this);
    this.session = session;
    session.nodes.adopt(this);
  }

  /** Chooses the session in which the node is about to be created. */
  private connect(ttl: number): Promise<Client> {
    this.belongTo(this.sessions.lasting(ttl));
    return this.client().catch((error: unknown) => {
      this.session.nodes.forget(this);
      this.onUnsent();
      throw error;
    });
  }

  /** Connects first, because a session that turns out to have expired gives up all its nodes. */
  private async prepareMove(): Promise<boolean> {
    const session = this.sessions.lasting(this.ticket.ttl);
    await session.client();
    if (!this.touch()) return false;
    this.belongTo(session);
    return this.touch();
  }

  /** Shares a transaction with other tickets. If the writes create a node, it gives that one's id. */
  private inBatch(
    writes: Writes,
    creates?: { path: string; data: Buffer },
  ): Promise<Buffer | undefined> {
    return this.session.steps.add(this.ticket, {
      creates,
      writes: (transaction, acl) => {
        this.sentAt = performance.now();
        writes(transaction, acl);
      },
    });
  }

  /** Takes a free key in one step. Answers false if the key's node is there already. */
  private async createWithParent(): Promise<boolean> {
    const { parent, data } = this;
    await this.connect(this.ticket.ttl);
    const id = this.stem + FIRST_SEQUENCE;
    const path = `${parent}/${id}`;
    const transactionId = await this.inBatch(
      (transaction, acl) =>
        transaction.create(parent, acl, PERSISTENT).create(path, data, acl, EPHEMERAL),
      { path, data },
    ).catch(ignoring(NODE_EXISTS, NO_NODE));
    if (!transactionId) return false;
    this.id = id;
    this.fencingToken = tokenOf(transactionId);
    this.createdParent = true;
    this.isAdmitted = true;
    return true;
  }

  /** Takes a request of its own, because nodes that are created together share a fencing token. */
  private async createInQueue(): Promise<void> {
    this.hasFullLease = !this.waitsOnShortLease;
    const client = await this.connect(Math.min(this.ticket.ttl, WAITER_LEASE));
    const { parent, stem, data } = this;
    this.sentAt = performance.now();
    const create = (): Promise<string | undefined> =>
      client.create(`${parent}/${stem}`, data, EPHEMERAL_SEQUENTIAL).catch(ignoring(NO_NODE));
    let path = await create();
    // The last ticket to leave removes the key's node, which can happen again at any moment.
    while (!path) [, path] = await Promise.all([client.createWithParents(parent), create()]);
    this.id = path.slice(parent.length + 1);
    const sequence = Number(this.id.slice(stem.length));
    if (sequence < 0 || sequence > LAST_SEQUENCE) {
      await this.remove();
      throw new Error('the key has run out of sequence numbers until its queue has emptied');
    }
    const stat = await client.stat(path);
    if (!stat) {
      // An operator has broken the hold already.
      this.id = '';
      return this.createInQueue();
    }
    this.fencingToken = tokenOf(stat.czxid);
  }

  private async remove(): Promise<boolean> {
    const { parent, path } = this;
    const mayBeAlone = this.createdParent && this.ticket.holdAtLeast === 0;
    const wasAlone =
      mayBeAlone &&
      (await this.inBatch((transaction) => transaction.remove(path).remove(parent)).then(
        () => true,
        ignoring(NO_NODE, NOT_EMPTY),
      ));
    const wasThere =
      wasAlone || (await this.sessions.tree.remove(await this.client(), parent, [this.id]));
    this.session.nodes.forget(this);
    return wasThere;
  }

  /**
   * Has a twin stand in the queue for `life` milliseconds, and answers whether the node was there.
   * With a `keeper`, the twin is that owner's, and replaces the node in the same step.
   */
  private async writeTwin(life: number, keeper?: string): Promise<boolean> {
    const { path, fencingToken } = this;
    const { key, about } = this.ticket;
    const data = writeData({ key, about, owner: keeper, fencingToken, life });
    const client = await this.client();
    const commit = (writeTwin: Writes): Promise<unknown> =>
      client.commit((transaction, acl) => {
        writeTwin(transaction.check(path), acl);
        if (keeper) transaction.remove(path);
      });
    return commit((transaction, acl) => transaction.create(path + KEPT, data, acl, PERSISTENT))
      .catch((error: unknown) => {
        if (codeOf(error) !== NODE_EXISTS) throw error;
        return commit((transaction) => transaction.setData(path + KEPT, data));
      })
      .catch(ignoring(NO_NODE))
      .then(Boolean);
  }
}
