import { Batcher } from '../ordered/batcher.js';
import type { Link, Writes } from './link.js';
import { OwnNodes, type OwnNode } from './own-nodes.js';
import type { Tree } from './tree.js';
import type { SessionTerms } from './wire.js';
import { codeOf, SESSION_EXPIRED, unlessTurnedDown, wasTurnedDown } from './zookeeper-errors.js';

/** Fits ZooKeeper's limit of a megabyte for one request, whatever the keys are. */
const BATCH_SIZE = 50;
/**
 * A session ends in one transaction that names all its nodes. Above a megabyte, the servers cannot
 * read that transaction, not even after a restart.
 */
const MOST_PATH_BYTES = 500_000;
const IDLE_TIME = 60_000;

/** Part of a batch. If it `creates` a node, the answer is the id of the batch's transaction. */
interface Step {
  readonly entry: { sentAt: number };
  readonly writes: Writes;
  readonly creates?: { readonly path: string; readonly data: Buffer };
}

/** What the sessions of one application share. */
export interface Ensemble {
  readonly tree: Tree;
  readonly size: number;
  /** Which server to use. */
  turn: number;
  connect(terms: SessionTerms): Link;
  retire(session: Session): void;
}

/**
 * The lease of every ticket with about the same `ttl`. It outlives connections, and is replaced
 * when it expires. The client keeps it alive, so it must itself remove nodes that nobody renews.
 */
export class Session {
  readonly steps = new Batcher<Step, Buffer | undefined>({
    size: BATCH_SIZE,
    wasTurnedDown,
    send: (steps) => this.commit(steps),
  });
  readonly nodes: OwnNodes;
  private terms: SessionTerms;
  private usedAt = 0;
  private current: Link | undefined;
  private connecting: Promise<Link> | undefined;
  private patrol: NodeJS.Timeout | undefined;
  private closed = false;

  constructor(
    private readonly ensemble: Ensemble,
    private readonly asked: number,
  ) {
    this.nodes = new OwnNodes(ensemble.tree);
    this.terms = { sessionTimeout: asked };
    this.patrolLater();
  }

  /** As the server granted it, once connected. */
  get timeout(): number {
    return this.terms.sessionTimeout;
  }

  /** Whether it has room, and asking the server for this timeout would give the same. */
  serves(timeout: number): boolean {
    const side = Math.sign(timeout - this.timeout);
    const fits = side === 0 || side === Math.sign(this.asked - this.timeout);
    return fits && this.nodes.pathBytes < MOST_PATH_BYTES;
  }

  link(): Promise<Link> {
    this.usedAt = performance.now();
    return (this.connecting ??= this.connect().catch((error: unknown) => {
      this.connecting = undefined;
      throw error;
    }));
  }

  /** Puts off the node's lapse, unless it has been given up. */
  touch(node: OwnNode): boolean {
    node.lapsesAt = performance.now() + this.timeout;
    return this.nodes.wanted.has(node);
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.patrol);
    // Work that outlasts a shutdown keeps its key until the lease ends.
    this.current?.close(this.nodes.wanted.size === 0);
  }

  private async connect(): Promise<Link> {
    const { ensemble } = this;
    for (let retries = ensemble.size - 1; ;) {
      if (this.closed) throw new Error('the connection to ZooKeeper is closed');
      const { turn } = ensemble;
      const link = (this.current = ensemble.connect(this.terms));
      try {
        await this.prepare(link);
        link.whenEnded(() => {
          this.connecting = undefined;
          ensemble.turn = turn + 1;
        });
        return link;
      } catch (error) {
        link.close(false);
        if (codeOf(error) === SESSION_EXPIRED && this.terms.sessionId) {
          this.terms = { sessionTimeout: this.asked };
          // The server may not have removed them yet, and the new session could still see them.
          for (const node of this.nodes.wanted) if (node.id) this.nodes.abandon(node);
        } else {
          ensemble.turn = turn + 1;
          if (retries-- === 0) throw error;
        }
      }
    }
  }

  private async prepare(link: Link): Promise<void> {
    await link.ready;
    this.terms = {
      sessionTimeout: link.client.getSessionTimeout(),
      sessionId: link.client.getSessionId(),
      sessionPassword: link.client.getSessionPassword(),
    };
    this.patrolLater();
    // Any answer from the leader proves that this server has caught up with earlier connections.
    await this.ensemble.tree.reachLeader(link).catch(unlessTurnedDown);
    await this.nodes.clearLitter(link);
  }

  private patrolLater(): void {
    clearTimeout(this.patrol);
    if (this.closed) return;
    this.patrol = setTimeout(() => {
      const now = performance.now();
      if (this.nodes.pathBytes === 0 && now - this.usedAt > IDLE_TIME)
        return this.ensemble.retire(this);
      this.patrolLater();
      for (const node of this.nodes.wanted) if (node.lapsesAt <= now) this.nodes.abandon(node);
      if (this.nodes.litter.size === 0) return;
      this.link()
        .then((link) => this.nodes.clearLitter(link))
        .catch(() => {});
    }, this.timeout / 8).unref();
  }

  private async commit(steps: Step[]): Promise<(Buffer | undefined)[]> {
    const created = steps.find((step) => step.creates)?.creates;
    const link = await this.link();
    for (const { entry } of steps) entry.sentAt = performance.now();
    const results = await link.commit((transaction, acl) => {
      for (const step of steps) step.writes(transaction, acl);
      // Only a write to a node answers with the id of the transaction.
      if (created) transaction.setData(created.path, created.data);
    });
    return steps.map(() => results.at(-1)?.stat?.czxid);
  }
}
