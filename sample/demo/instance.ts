import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { NestFactory } from '@nestjs/core';
import { DistributedLockService, type LockEvent, type LockStore } from 'nestjs-distributed-lock';
import { fromEvent, map, type Observable } from 'rxjs';
import { ShopModule } from '../shop.module.js';

/** A lock event, with the time in milliseconds on the clock that all processes share. */
export type TimedEvent = LockEvent & { at: number };

/** A running shop. */
export interface Instance {
  readonly url: string;
  readonly events$: Observable<TimedEvent>;
  /** Set if it is a process of its own. */
  readonly child?: ChildProcess;
  close(): Promise<unknown>;
}

export async function startHere(store: LockStore, dataFile: string): Promise<Instance> {
  const app = await NestFactory.create(ShopModule.on(store, dataFile), {
    logger: false,
    abortOnError: false,
    forceCloseConnections: true,
  });
  const locks = app.get(DistributedLockService);
  await app.listen(0, '127.0.0.1');
  return {
    url: await app.getUrl(),
    events$: locks.events$.pipe(
      map((event) => ({ ...event, at: Number(process.hrtime.bigint()) / 1e6 })),
    ),
    close: () => app.close(),
  };
}

export async function startAsProcess(storeUrl: string, dataFile: string): Promise<Instance> {
  const env = { ...process.env, LOCK_STORE_URL: storeUrl, SHOP_DATA: dataFile };
  const child = fork(new URL('child.js', import.meta.url), { env });
  const exited = once(child, 'exit');
  const [url] = (await Promise.race([once(child, 'message'), exited])) as unknown[];
  if (typeof url !== 'string') throw new Error('An instance could not start');
  return {
    url,
    child,
    events$: fromEvent(child, 'message', (event: TimedEvent) => event),
    close() {
      child.kill('SIGCONT');
      if (child.connected) child.disconnect();
      return exited;
    },
  };
}
