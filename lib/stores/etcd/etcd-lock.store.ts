import type { LockStore, StoreConnection, StoreContext } from '../../contract/index.js';
import { outsideCallers } from '../common/outside-callers.js';
import { EtcdConnection } from './etcd-connection.js';
import { readSource, type EtcdSource, type EtcdTarget } from './etcd-source.js';
import { checkClient } from './member.js';

/**
 * Locks of every kind on etcd 3.4 or later. Leases come in whole seconds, so a dead holder's key
 * stays taken for up to two seconds more than its `ttl`. Needs the `etcd3` package.
 */
export class EtcdLockStore implements LockStore {
  readonly name = 'etcd';
  readonly #target: EtcdTarget;

  /**
   * @throws TypeError for a malformed URL, or for anything but the three kinds of source.
   * @throws Error if the installed `etcd3` is a version that the store cannot use.
   */
  constructor(etcd: EtcdSource) {
    this.#target = readSource(etcd);
    checkClient();
  }

  open(context: StoreContext): StoreConnection {
    return outsideCallers(new EtcdConnection(this.#target, context));
  }
}
