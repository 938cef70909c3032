import type { LockStore, StoreConnection, StoreContext } from '../../contract/index.js';
import { outsideCallers } from '../common/outside-callers.js';
import { readAddresses, type Addresses } from '../ordered/addresses.js';
import { checkClient } from './server-socket.js';
import { ZooKeeperConnection } from './zookeeper-connection.js';

/**
 * Locks of every kind on ZooKeeper. A lease is a session, so the server's bounds on sessions (4 to
 * 40 seconds by default) bound `ttl` too. Needs the `node-zookeeper-client` package.
 */
export class ZooKeeperLockStore implements LockStore {
  readonly name = 'ZooKeeper';
  readonly #target: Addresses;

  /**
   * @param connectString Such as `one:2181,two:2181/chroot`; the default port is 2181. With
   * `user:password@` in front it logs in by digest, and only that user can touch its nodes.
   * @throws TypeError if it is malformed.
   * @throws Error if the installed `node-zookeeper-client` is a version that the store cannot use.
   */
  constructor(connectString: string) {
    const target = readAddresses(typeof connectString === 'string' ? connectString : '', 2181);
    const isSound =
      target?.servers.every(({ scheme }) => scheme === '' || scheme === 'zookeeper') &&
      /^(\/(?!\.\.?(\/|$))[!-.0-~]+)*$/.test(target.path);
    if (!target || !isSound) {
      throw new TypeError(
        'The ZooKeeper connect string must look like user:password@one:2181,two:2181/chroot, with ' +
          'any special characters in the password percent-encoded',
      );
    }
    this.#target = target;
    checkClient();
  }

  open(context: StoreContext): StoreConnection {
    return outsideCallers(new ZooKeeperConnection(this.#target, context));
  }
}
