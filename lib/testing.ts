export {
  attachLocks,
  createLockService,
  type ClosableLockService,
} from './testing/attach-locks.js';
export { storeConformance, type ConformanceCase } from './testing/conformance.js';
export type { ConformanceOptions } from './testing/conformance-bench.js';
