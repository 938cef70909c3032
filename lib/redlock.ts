export { RedlockStore } from './stores/redlock/redlock.store.js';
