import { RedlockStore } from '../../../lib/redlock.js';
import { createLockService } from '../../../lib/testing.js';
import { until } from '../../support/processes.js';
import { importReleased } from '../../support/released.js';

const TODAY = { createLockService, RedlockStore };

export const released = async (release) => ({
  ...(await importReleased(release, 'testing')),
  ...(await importReleased(release, 'redlock')),
});

/** A service that closes with the deployment. The options may have a `route` and a `library`. */
export function boot(
  deployment,
  { route = deployment.route(), library = TODAY, ...options }: any = {},
) {
  const { source } = route;
  const store = Array.isArray(source)
    ? { store: new library.RedlockStore(source) }
    : { redis: source };
  const locks = library.createLockService({ shutdownGrace: 0, ...store, ...options });
  deployment.atEnd(() => locks.close());
  return locks;
}

/** The same, once it has had a lock. */
export async function bootAndWarm(deployment, options = {}) {
  const locks = boot(deployment, options);
  await until('it can lock', () => locks.withLock('warm-up', () => true).catch(() => false));
  return locks;
}

/** Starts a deployment that stops when the test ends, even if the test runs beside others. */
export async function deployFor({ onTestFinished }, deploy) {
  const deployment = await deploy();
  onTestFinished(() => deployment.stop());
  return deployment;
}
