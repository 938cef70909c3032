import { describe } from 'vitest';
import { ZooKeeperLockStore } from '../../lib/zookeeper.js';
import { conformanceCases } from './cases/conformance-cases.js';
import { deployCases } from './cases/deploy-cases.js';
import { queueCases } from './cases/queue-cases.js';
import { processCases } from './cases/process-cases.js';
import { startProxy } from '../support/proxy.js';
import { startZooKeeper } from '../support/zookeeper.js';

const server = await startZooKeeper();

describe('conformance', () => conformanceCases(() => new ZooKeeperLockStore(server.url)));

describe.concurrent('in a rolling deploy', () => deployCases(server));
queueCases(server);

describe('across processes', () => {
  processCases({
    url: () => server.url,
    // The server's shortest session is 2.5 seconds.
    slack: 3000,
    async behindProxy() {
      const proxy = await startProxy(server.port);
      return { url: `zookeeper://127.0.0.1:${proxy.port}`, silence: () => proxy.silence() };
    },
  });
});
