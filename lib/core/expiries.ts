import type { AlarmClock } from './alarm-clock.js';

export interface Expiring {
  readonly expiresAt: number;
  /** Once true, it no longer needs to expire. */
  readonly over: boolean;
  nextToExpire: Expiring | undefined;
  expire(): void;
}

/** Deadlines that come in order and are hardly ever reached. They share one alarm. */
export class Expiries {
  private first: Expiring | undefined;
  private last: Expiring | undefined;
  private armed = false;

  constructor(private readonly clock: AlarmClock) {}

  add(member: Expiring): void {
    while (this.first?.over) this.shift();
    if (this.last) this.last.nextToExpire = member;
    else this.first = member;
    this.last = member;
    if (!this.armed) this.arm();
  }

  private arm(): void {
    this.armed = this.first !== undefined;
    if (this.first) this.clock.after(this.first.expiresAt - performance.now(), () => this.ring());
  }

  private ring(): void {
    const now = performance.now();
    while (this.first && (this.first.over || this.first.expiresAt <= now)) {
      const member = this.shift();
      if (!member.over) member.expire();
    }
    this.arm();
  }

  private shift(): Expiring {
    const member = this.first!;
    this.first = member.nextToExpire;
    member.nextToExpire = undefined;
    if (!this.first) this.last = undefined;
    return member;
  }
}
