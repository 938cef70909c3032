import { Cluster, Redis } from 'ioredis';
import * as ioredis5 from 'ioredis5';
import * as valkey from 'iovalkey';
import type { RedisSource } from '../../lib/stores/redis/config/source.js';

export const sources: RedisSource[] = [
  new Redis(),
  new Cluster([]),
  new ioredis5.Redis(),
  new ioredis5.Cluster([]),
  new valkey.Redis(),
  new valkey.Cluster([]),
  // @ts-expect-error: this is neither a client nor its options
  { url: 'redis://localhost' },
];
