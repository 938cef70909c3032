import type { ModulesContainer } from '@nestjs/core';
import { LockKeyError } from '../../contract/index.js';
import { checkKey } from '../../core/calls/keys.js';
import type { Settings } from '../../core/calls/settings.js';
import type { Call } from '../../core/calls/call.js';
import type { Locker } from '../../core/locker.js';
import type { Signal } from '../../timing/on-abort.js';
import { LiveSchedules } from '../integrations/live-schedules.js';
import type { LockedMethod } from './locked-method.js';

/**
 * Takes every decorated call of one application: builds the key, acquires, runs and releases.
 * It is not a request interceptor, since those never see a call from one provider to another.
 */
export class LockInterceptor {
  private readonly fixedSettings = new WeakMap<LockedMethod, Settings>();
  private schedules: LiveSchedules | undefined;

  constructor(
    private readonly locker: Locker,
    private readonly modules?: ModulesContainer,
  ) {}

  intercept(
    method: LockedMethod,
    instance: object,
    args: unknown[],
    work: (call: Call) => unknown,
    signal?: Signal,
  ): Promise<unknown> {
    const keys = this.keysOf(method, instance, args);
    const settings = this.fixedSettings.get(method) ?? this.settingsOf(method, instance, args);
    const call = this.locker.newCall(keys, settings, signal);
    call.site = method.site;
    return this.locker.run(call, work);
  }

  /** @param scheduled The finished method, which has the schedule whichever decorator came first. */
  interceptTick(
    method: LockedMethod,
    instance: object,
    args: unknown[],
    scheduled: object,
  ): Promise<unknown> {
    this.schedules ??= new LiveSchedules(this.modules);
    return this.locker.ticks.run(
      checkKey(this.keysOf(method, instance, args)),
      this.schedules.scheduleOf(scheduled, method.name),
      this.settingsOf(method, instance, args),
      () => method.body.apply(instance, args),
    );
  }

  /** Fixed options are worked out once, and then found in `fixedSettings`. */
  private settingsOf(method: LockedMethod, instance: object, args: unknown[]): Settings {
    const { options, label, name } = method;
    if (typeof options === 'function') {
      return this.locker.settingsFor(options(instance, args), label, name);
    }
    const settings = this.locker.settingsFor(options, label, name);
    this.fixedSettings.set(method, settings);
    return settings;
  }

  private keysOf(method: LockedMethod, instance: object, args: unknown[]): unknown {
    try {
      return method.buildKeys(instance, args);
    } catch (error) {
      const reason = 'building it threw an error, which is the cause';
      throw this.locker.logged(
        error instanceof LockKeyError ? error : new LockKeyError(method.label, reason, error),
      );
    }
  }
}
