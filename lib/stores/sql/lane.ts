import { StoreRefusedError } from '../../contract/index.js';
import { BatchQueue } from '../common/batch-queue.js';
import { toStoreError } from '../common/refusals.js';
import {
  runBatch,
  takeBatch,
  type Compose,
  type Jobs,
  type Kind,
  type KindOfJob,
} from './batch.js';
import type { Database, Fault } from './database.js';
import { Script } from './script.js';
import { SessionKeeper, type SessionHost } from './session-keeper.js';
import { Statements } from './statements.js';

const MOST_ATTEMPTS = 5;

/** Sends the requests for its share of the keys over one of the pool's connections, in batches. */
export class Lane {
  readonly keeper: SessionKeeper;
  private readonly queue = new BatchQueue<KindOfJob>({
    take: takeBatch,
    send: (jobs) => runBatch(jobs, (compose) => this.run(compose)),
  });
  private sql: Statements | undefined;

  constructor(
    private readonly database: Database,
    private readonly host: SessionHost,
  ) {
    this.keeper = new SessionKeeper(database, host);
  }

  /** A claim, a transfer and a look are answered with the queue's front as it is afterwards. */
  ask<OneKind extends Kind>(
    kind: OneKind,
    request: Jobs[OneKind]['request'],
  ): Promise<Parameters<Jobs[OneKind]['resolve']>[0]> {
    return new Promise((resolve, reject) => {
      this.queue.add({ kind, request, resolve, reject } as KindOfJob);
    });
  }

  /** Tries again only after errors that prove that nothing was committed. */
  private async run(compose: Compose): Promise<void> {
    let fault: Fault | undefined;
    for (let attempt = 1; ; attempt++) {
      try {
        if (!this.sql || !this.keeper.isOpen || fault === 'no-table') {
          this.sql = undefined;
          this.sql = await this.findTables(fault === 'no-table');
        }
        const script = new Script();
        compose(script, this.sql);
        if (script.writes.length + script.reads.length === 0) return;
        return script.deliver(await this.keeper.send(script));
      } catch (error) {
        const { code = '', message } = error as NodeJS.ErrnoException;
        fault = this.database.faults[code];
        // Otherwise a new connection is made, which finds the new primary after a failover.
        if (fault) await this.keeper.rollBack();
        else this.keeper.drop();
        if (error instanceof StoreRefusedError) throw error;
        if (fault && fault !== 'timed-out' && attempt < MOST_ATTEMPTS) continue;
        throw toStoreError(this.database.refusals, message || code, `${code} ${message}`);
      }
    }
  }

  private async findTables(areMissing: boolean): Promise<Statements> {
    const { database, keeper, host } = this;
    const { dialect, create } = await database.findTables(
      (request) => keeper.send(request),
      (message) => host.warn(message),
    );
    database.dialect = dialect;
    if (areMissing && !database.createTables) {
      throw new StoreRefusedError(
        `${database.name} lacks the table ${dialect.tickets} or ${dialect.counters}, and ` +
          'createTables is false. Run the exported DDL in a migration',
      );
    }
    if (areMissing) await keeper.send(create);
    return new Statements(dialect);
  }
}
