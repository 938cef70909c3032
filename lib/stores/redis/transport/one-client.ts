// An ioredis client that serves for one socket.
import { Redis, type RedisOptions } from 'ioredis';
import { SilenceTimer } from '../../../timing/silence-timer.js';
import type { ServerOptions } from '../config/source.js';
import { ignoreSocketErrors } from './errors.js';

const TCP_KEEP_ALIVE = 15_000;

/** Whatever a borrowed client's settings say, a command is sent once, now, and as it is. */
const FIXED_OPTIONS = {
  lazyConnect: true,
  retryStrategy: null,
  sentinelRetryStrategy: () => null,
  reconnectOnError: null,
  enableOfflineQueue: false,
  enableReadyCheck: false,
  enableAutoPipelining: false,
  role: 'master',
  readOnly: false,
  keyPrefix: '',
  stringNumbers: false,
  // The link has a time-out of its own, which a blocked event loop cannot trigger.
  connectTimeout: 0,
  commandTimeout: undefined,
  socketTimeout: undefined,
  disconnectTimeout: 50,
  keepAlive: TCP_KEEP_ALIVE,
  // ioredis 6 would otherwise move a client to another socket when a managed server asks.
  maintNotifications: 'disabled',
};

export function createClient(options: ServerOptions, timeout: number): Redis {
  const fixed = { ...FIXED_OPTIONS, sentinelCommandTimeout: timeout / 4 };
  // Before 5.8, ioredis looks up only IPv4 addresses unless it is told otherwise.
  return new Redis({ family: 0, ...options, ...fixed } as RedisOptions);
}

export function discard(client: Redis): void {
  ignoreSocketErrors(client);
  if (client.status !== 'end') client.disconnect();
}

/** Asks one question on a connection of its own. Resolves with nothing if that fails in any way. */
export function askOnce<T>(
  options: ServerOptions,
  timeout: number,
  ask: (client: Redis) => Promise<T>,
  signal: AbortSignal,
): Promise<T | undefined> {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve(undefined);
    const client = createClient({ ...options, failoverDetector: false }, timeout);
    let isOver = false;
    const finish = (answer?: T): void => {
      isOver = true;
      silence.stop();
      signal.removeEventListener('abort', giveUp);
      discard(client);
      resolve(answer);
    };
    const giveUp = (): void => finish();
    const silence = new SilenceTimer(timeout, giveUp).start();
    signal.addEventListener('abort', giveUp);
    client.on('error', giveUp);
    logIn(client, options, () => !isOver)
      .then(() => ask(client))
      .then(finish, giveUp);
  });
}

export async function logIn(
  client: Redis,
  { login }: ServerOptions,
  isWanted: () => boolean,
): Promise<void> {
  if (login) Object.assign(client.options, await login());
  if (!isWanted()) throw new Error('the attempt to connect has been given up');
  await client.connect();
}

/** Whether the server answers `PING` and then hangs up on `INFO`, unlike a proxy with no Redis. */
export async function hangsUpOnInfo(
  options: ServerOptions,
  timeout: number,
  signal: AbortSignal,
): Promise<boolean> {
  const startedAt = performance.now();
  let answersPing = false;
  const noHandshake = { protocol: 2, disableClientInfo: true, connectionName: undefined, db: 0 };
  const ask = async (client: Redis): Promise<string> => {
    answersPing = (await client.ping()) === 'PONG';
    return client
      .info('server')
      .catch((error: Error) => (error.name === 'ReplyError' ? '' : Promise.reject(error)));
  };
  const info = await askOnce({ ...options, ...noHandshake } as ServerOptions, timeout, ask, signal);
  return answersPing && info === undefined && performance.now() - startedAt < timeout / 2;
}
