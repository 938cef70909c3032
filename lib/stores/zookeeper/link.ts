import zookeeper, { type ACL, type Stat, type Transaction } from 'node-zookeeper-client';
import type { Addresses } from '../ordered/addresses.js';
import { Wire, type SessionTerms } from './wire.js';
import { BAD_VERSION, codeOf, ignoring } from './zookeeper-errors.js';
import { NO_NODE, NODE_EXISTS, NOT_EMPTY } from './zookeeper-errors.js';

const { CREATOR_ALL_ACL, OPEN_ACL_UNSAFE } = zookeeper.ACL as unknown as Record<string, ACL[]>;

export const { EPHEMERAL, EPHEMERAL_SEQUENTIAL, PERSISTENT } = zookeeper.CreateMode;

/** Adds operations to a transaction. */
export type Writes = (transaction: Transaction, acl: ACL[]) => unknown;

/** ZooKeeper's operations as promises. A node that is not there reads as `undefined`. */
export class Link extends Wire {
  private readonly acl: ACL[];
  private readonly watched = new Set<string>();

  constructor({ servers, auth }: Addresses, turn: number, terms: SessionTerms, timeout: number) {
    super(servers[turn % servers.length]!, auth, terms, timeout);
    this.acl = auth ? CREATOR_ALL_ACL! : OPEN_ACL_UNSAFE!;
  }

  /** All or nothing, and through the leader even if it only checks. */
  commit(writes: Writes): Promise<{ stat?: Stat }[]> {
    const transaction = this.client.transaction();
    writes(transaction, this.acl);
    return this.call((done) => transaction.commit(done));
  }

  create(path: string, data: Buffer, mode: number): Promise<string> {
    return this.call((done) => this.client.create(path, data, this.acl, mode, done));
  }

  async createWithParents(path: string): Promise<void> {
    try {
      await this.create(path, Buffer.alloc(0), PERSISTENT).catch(ignoring(NODE_EXISTS));
    } catch (error) {
      if (codeOf(error) !== NO_NODE) throw error;
      await this.createWithParents(path.slice(0, path.lastIndexOf('/')));
      await this.createWithParents(path);
    }
  }

  /** Answers false if the node is not there, has children, or has another version. */
  remove(path: string, version = -1): Promise<boolean> {
    return this.call((done) => this.client.remove(path, version, (error) => done(error, true)))
      .catch(ignoring(NO_NODE, NOT_EMPTY, BAD_VERSION))
      .then(Boolean);
  }

  stat(path: string): Promise<Stat | undefined> {
    return this.call((done) =>
      this.client.exists(path, (error, stat) => done(error, stat ?? undefined)),
    );
  }

  data(path: string): Promise<{ data: Buffer; stat: Stat } | undefined> {
    return this.call<{ data: Buffer; stat: Stat }>((done) =>
      this.client.getData(path, (error, data, stat) => done(error, { data, stat })),
    ).catch(ignoring(NO_NODE));
  }

  children(path: string): Promise<string[] | undefined> {
    return this.call<string[]>((done) => this.client.getChildren(path, done)).catch(
      ignoring(NO_NODE),
    );
  }

  /**
   * Calls back once, when the node is gone or the link has ended, unless the node is watched
   * already. A watch on its children ignores writes to it, and is not left on a missing node.
   */
  watchDeletion(path: string, listener: () => void): void {
    if (this.watched.has(path)) return;
    this.watched.add(path);
    const fire = (): void => {
      stopListening();
      if (this.watched.delete(path)) listener();
    };
    const stopListening = this.whenEnded(fire);
    this.call((done) => this.client.getChildren(path, fire, done)).catch((error: unknown) => {
      if (codeOf(error) === NO_NODE) fire();
    });
  }
}
