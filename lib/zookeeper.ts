export { ZooKeeperLockStore } from './stores/zookeeper/zookeeper-lock.store.js';
