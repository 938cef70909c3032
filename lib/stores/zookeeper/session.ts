import { Batcher } from '../ordered/batcher.js';
import type { Client, Writes } from './client.js';
import { OwnNodes } from './own-nodes.js';
import type { Tree } from './tree.js';
import type { SessionTerms } from './server-socket.js';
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
  /** Called just before the batch is sent. */
  readonly writes: Writes;
  readonly creates?: { readonly path: string; readonly data: Buffer };
}

/** What the sessions of one application share. */
export interface Ensemble {
  readonly tree: Tree;
  readonly size: number;
  /** Which server to use. */
  readonly serverIndex: number;
  /** That server has failed, so the next connection goes to the one after it. */
  passOver(serverIndex: number): void;
  connect(terms: SessionTerms): Client;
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
  private current: Client | undefined;
  private connecting: Promise<Client> | undefined;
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
    const granted = this.timeout;
    // The server moves a request that is out of its bounds to the nearest bound.
    const isAboveLongest = this.asked > granted && timeout > granted;
    const isBelowShortest = this.asked < granted && timeout < granted;
    const fits = timeout === granted || isAboveLongest || isBelowShortest;
    return fits && this.nodes.pathBytes < MOST_PATH_BYTES;
  }

  client(): Promise<Client> {
    this.usedAt = performance.now();
    return (this.connecting ??= this.connect().catch((error: unknown) => {
      this.connecting = undefined;
      throw error;
    }));
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.patrol);
    // Work that outlasts a shutdown keeps its key until the lease ends.
    this.current?.close(!this.nodes.anyWanted);
  }

  private async connect(): Promise<Client> {
    const { ensemble } = this;
    for (let retries = ensemble.size - 1; ;) {
      if (this.closed) throw new Error('the connection to ZooKeeper is closed');
      const { serverIndex } = ensemble;
      const client = (this.current = ensemble.connect(this.terms));
      try {
        await this.prepare(client);
        client.whenEnded(() => {
          this.connecting = undefined;
          ensemble.passOver(serverIndex);
        });
        return client;
      } catch (error) {
        client.close(false);
        if (codeOf(error) === SESSION_EXPIRED && this.terms.sessionId) {
          this.terms = { sessionTimeout: this.asked };
          // The server may not have removed them yet, and the new session could still see them.
          this.nodes.abandonAllCreated();
        } else {
          ensemble.passOver(serverIndex);
          if (retries-- === 0) throw error;
        }
      }
    }
  }

  private async prepare(client: Client): Promise<void> {
    await client.ready;
    this.terms = {
      sessionTimeout: client.driver.getSessionTimeout(),
      sessionId: client.driver.getSessionId(),
      sessionPassword: client.driver.getSessionPassword(),
    };
    this.patrolLater();
    // Any answer from the leader proves that this server has caught up with earlier connections.
    await this.ensemble.tree.reachLeader(client).catch(unlessTurnedDown);
    await this.nodes.removeAbandoned(client);
  }

  /** Removes the nodes that nobody renews, and retires the session once it has long been idle. */
  private patrolLater(): void {
    clearTimeout(this.patrol);
    if (this.closed) return;
    this.patrol = setTimeout(() => {
      const now = performance.now();
      if (this.nodes.pathBytes === 0 && now - this.usedAt > IDLE_TIME)
        return this.ensemble.retire(this);
      this.patrolLater();
      this.nodes.abandonUnrenewed(now);
      // Waiters send little, and a silent server must be left before the session has expired.
      const isQuiet = this.nodes.anyWanted && now - this.usedAt > this.timeout / 4;
      if (!isQuiet && !this.nodes.anyAbandoned) return;
      this.client()
        .then((client) => Promise.all([this.nodes.removeAbandoned(client), client.stat('/')]))
        .catch(() => {});
    }, this.timeout / 8).unref();
  }

  private async commit(steps: Step[]): Promise<(Buffer | undefined)[]> {
    const created = steps.find((step) => step.creates)?.creates;
    const client = await this.client();
    const results = await client.commit((transaction, acl) => {
      for (const step of steps) step.writes(transaction, acl);
      // Only a write to a node answers with the id of the transaction.
      if (created) transaction.setData(created.path, created.data);
    });
    return steps.map(() => results.at(-1)?.stat?.czxid);
  }
}
