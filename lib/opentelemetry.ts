import {
  metrics,
  SpanStatusCode,
  trace,
  type MeterProvider,
  type TracerProvider,
} from '@opentelemetry/api';
import type { DistributedLockService } from './nest/distributed-lock.service.js';

const SCOPE = 'nestjs-distributed-lock';
const SECONDS = {
  unit: 's',
  advice: { explicitBucketBoundaries: [0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600] },
};

/** Where `instrumentLocks` reports. */
export interface InstrumentOptions {
  /** @default the global one, so start the SDK first */
  meterProvider?: MeterProvider;
  /** @default the global one */
  tracerProvider?: TracerProvider;
}

/**
 * Reports an application's locks as metrics, and each wait as a span, until the application closes.
 * They carry the template or `label`, never a key. Call it once, before the first lock is taken.
 * An exporter's failure cannot affect a lock.
 */
export function instrumentLocks(
  locks: DistributedLockService,
  { meterProvider = metrics, tracerProvider = trace }: InstrumentOptions = {},
): void {
  const meter = meterProvider.getMeter(SCOPE);
  const tracer = tracerProvider.getTracer(SCOPE);
  const waits = meter.createHistogram('lock.wait.duration', {
    description: 'Time spent waiting for a lock',
    ...SECONDS,
  });
  const holds = meter.createHistogram('lock.hold.duration', {
    description: 'Time for which a lock was held',
    ...SECONDS,
  });
  const outcomes = meter.createCounter('lock.outcomes', {
    description: 'Waits and holds, by how they ended',
  });
  const held = meter.createObservableGauge('lock.held', {
    description: 'Locks that this instance holds',
  });

  const heldByLabel = new Map<string, number>();
  const countHeld = (label: string, change: number): void =>
    void heldByLabel.set(label, Math.max((heldByLabel.get(label) ?? 0) + change, 0));
  const observeHeld: Parameters<typeof held.addCallback>[0] = (result) =>
    heldByLabel.forEach((count, label) => result.observe(count, { 'lock.label': label }));
  held.addCallback(observeHeld);

  locks.events$.subscribe({
    next(event) {
      const attributes = { 'lock.label': event.label, 'lock.outcome': event.type };
      outcomes.add(1, attributes);
      if ('holdMs' in event) {
        countHeld(event.label, -1);
        return holds.record(event.holdMs / 1000, attributes);
      }
      if (event.type === 'acquired') countHeld(event.label, 1);
      waits.record(event.waitMs / 1000, attributes);
      // The event comes in the caller's async context, so the span gets the right parent.
      const span = tracer.startSpan('lock.wait', {
        attributes,
        startTime: Date.now() - event.waitMs,
      });
      if (event.type === 'unavailable') span.setStatus({ code: SpanStatusCode.ERROR });
      span.end();
    },
    complete: () => held.removeCallback(observeHeld),
  });
}
