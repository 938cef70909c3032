import type { Ticket } from '../../contract/index.js';
import type { Entry } from '../ordered/entry.js';
import { FIRST_SEQUENCE, KEPT, LAST_SEQUENCE, stemOf, tokenOf, writeData } from './layout.js';
import { EPHEMERAL, EPHEMERAL_SEQUENTIAL, PERSISTENT } from './link.js';
import type { OwnNode } from './own-nodes.js';
import type { Session } from './session.js';
import type { Tree } from './tree.js';
import { codeOf, ignoring, NO_NODE, NODE_EXISTS, NOT_EMPTY } from './zookeeper-errors.js';

/**
 * The share of a session that an answer guarantees. A follower tells the leader of a client's signs
 * of life only every half tick, which is up to a quarter of a session. If it is cut off first, the
 * leader counts from the sign before, which is up to a third of a session older.
 */
const SURE_SHARE = 0.4;

let attempts = 0;

/** One of this application's tickets, as an ephemeral node under its key's node. */
export class TicketNode implements Entry, OwnNode {
  readonly parent: string;
  readonly stem: string;
  id = '';
  fencingToken = 0;
  sentAt = 0;
  admitted = false;
  lapsesAt = Infinity;
  /** It created the key's node, so it is likely to be the last to leave too. */
  private founded = false;

  constructor(
    readonly ticket: Ticket,
    readonly session: Session,
    private readonly tree: Tree,
  ) {
    this.parent = tree.parentOf(ticket.key);
    this.stem = stemOf(ticket, attempts++);
    session.nodes.adopt(this);
  }

  get validFor(): number {
    return this.session.timeout * SURE_SHARE;
  }

  async create(seemsFree: boolean): Promise<void> {
    if (!seemsFree || !(await this.found())) await this.queue();
  }

  /** A read would not do: a server that is cut off answers reads after the session has expired. */
  async keep(granting: boolean): Promise<boolean> {
    const { session, ticket, path } = this;
    if (!session.touch(this)) return false;
    const isThere = await session.steps
      .add(ticket.key, {
        entry: this,
        // The time of the last write is when the lock was acquired.
        writes: (transaction) =>
          granting ? transaction.setData(path, this.data) : transaction.check(path),
      })
      .then(() => true, ignoring(NO_NODE));
    if (!isThere || !session.touch(this)) return false;
    return !granting || ticket.holdAtLeast === 0 || this.writeTwin(ticket.holdAtLeast);
  }

  async leave(keepFor: number): Promise<boolean> {
    if (keepFor > 0) await this.writeTwin(keepFor);
    const wasThere = await this.remove();
    if (keepFor === 0 && this.ticket.holdAtLeast > 0) {
      await this.tree.remove(await this.session.link(), this.parent, [this.id + KEPT]);
    }
    return wasThere;
  }

  private get path(): string {
    return `${this.parent}/${this.id}`;
  }

  private get data(): Buffer {
    return writeData({ key: this.ticket.key, about: this.ticket.about });
  }

  /** Takes a free key in one step, which shares its request with other keys. */
  private async found(): Promise<boolean> {
    const { parent, data } = this;
    const id = this.stem + FIRST_SEQUENCE;
    const path = `${parent}/${id}`;
    const czxid = await this.session.steps
      .add(this.ticket.key, {
        entry: this,
        creates: { path, data },
        writes: (transaction, acl) =>
          transaction.create(parent, acl, PERSISTENT).create(path, data, acl, EPHEMERAL),
      })
      .catch(ignoring(NODE_EXISTS, NO_NODE));
    if (!czxid) return false;
    this.id = id;
    this.fencingToken = tokenOf(czxid);
    return (this.founded = this.admitted = true);
  }

  /** Takes a request of its own, because nodes that are created together share a fencing token. */
  private async queue(): Promise<void> {
    const link = await this.session.link();
    const { parent, stem, data } = this;
    this.sentAt = performance.now();
    const create = (): Promise<string | undefined> =>
      link.create(`${parent}/${stem}`, data, EPHEMERAL_SEQUENTIAL).catch(ignoring(NO_NODE));
    let path = await create();
    while (!path) [, path] = await Promise.all([link.createWithParents(parent), create()]);
    this.id = path.slice(parent.length + 1);
    const sequence = Number(this.id.slice(stem.length));
    if (sequence < 0 || sequence > LAST_SEQUENCE) {
      await this.remove();
      throw new Error('the key has run out of sequence numbers until its queue has emptied');
    }
    const stat = await link.stat(path);
    if (!stat) throw new Error('the ticket left the queue as soon as it had joined');
    this.fencingToken = tokenOf(stat.czxid);
  }

  private async remove(): Promise<boolean> {
    const { session, parent, path } = this;
    const wasLast =
      this.founded &&
      this.ticket.holdAtLeast === 0 &&
      (await session.steps
        .add(this.ticket.key, {
          entry: this,
          writes: (transaction) => transaction.remove(path).remove(parent),
        })
        .then(() => true, ignoring(NO_NODE, NOT_EMPTY)));
    const wasThere = wasLast || (await this.tree.remove(await session.link(), parent, [this.id]));
    session.nodes.forget(this);
    return wasThere;
  }

  /** Keeps the place for `life` milliseconds, even without the session, if the node is there. */
  private async writeTwin(life: number): Promise<boolean> {
    const { path, fencingToken, ticket } = this;
    const data = writeData({ key: ticket.key, about: ticket.about, fencingToken, life });
    const link = await this.session.link();
    return link
      .commit((transaction, acl) =>
        transaction.check(path).create(path + KEPT, data, acl, PERSISTENT),
      )
      .catch((error: unknown) => {
        if (codeOf(error) !== NODE_EXISTS) throw error;
        return link.commit((transaction) => transaction.check(path).setData(path + KEPT, data));
      })
      .catch(ignoring(NO_NODE))
      .then(Boolean);
  }
}
