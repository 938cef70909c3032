export * from './admission.js';
export * from './errors.js';
export type * from './lock.js';
export * from './store.js';
