import { MemoryLockStore } from '../../lib/index.js';
import { conformanceCases } from './cases/conformance-cases.js';

conformanceCases(() => new MemoryLockStore());
