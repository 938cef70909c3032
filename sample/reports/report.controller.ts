import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Post } from '@nestjs/common';
import { currentLock, WithLock } from 'nestjs-distributed-lock';

@Controller('reports')
export class ReportController {
  /** Takes three times its ttl. The watchdog keeps the lock, and a second request gets 409. */
  @Post()
  @WithLock('report', { ttl: '1s', wait: 0 })
  async build(): Promise<{ done: true }> {
    await sleep(3000, undefined, { signal: currentLock().signal });
    return { done: true };
  }
}
