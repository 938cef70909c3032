import { describe } from 'vitest';
import { EtcdLockStore } from '../../lib/etcd.js';
import { conformanceCases } from './cases/conformance-cases.js';
import { startEtcd } from '../support/etcd.js';
import { deployCases } from './cases/deploy-cases.js';
import { queueCases } from './cases/queue-cases.js';
import { processCases } from './cases/process-cases.js';
import { startProxy } from '../support/proxy.js';

const etcd = await startEtcd();

describe('conformance', () => conformanceCases(() => new EtcdLockStore(etcd.url)));

describe.concurrent('in a rolling deploy', () => deployCases(etcd));
queueCases(etcd);

describe('across processes', () => {
  processCases({
    url: () => etcd.url,
    // A lease of two seconds, which etcd looks at twice a second.
    slack: 3000,
    async behindProxy() {
      const proxy = await startProxy(etcd.port);
      return { url: `etcd://127.0.0.1:${proxy.port}`, silence: () => proxy.silence() };
    },
  });
});
