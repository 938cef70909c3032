export { EtcdLockStore } from './stores/etcd/etcd-lock.store.js';
export type { EtcdSource } from './stores/etcd/etcd-source.js';
