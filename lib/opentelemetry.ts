import { context, metrics, SpanStatusCode, trace } from '@opentelemetry/api';
import type {
  Attributes,
  Meter,
  MeterProvider,
  Span,
  Tracer,
  TracerProvider,
} from '@opentelemetry/api';
import { readOptions } from './contract/read-options.js';
import type { Call } from './core/calls/call.js';
import { runUnder } from './core/calls/context.js';
import type { Locker, Work } from './core/locker.js';
import type { LockEvent } from './core/observing/lock-events.js';
import { declaredLabels } from './nest/decorators/locked-method.js';
import type { DistributedLockService } from './nest/distributed-lock.service.js';

const SCOPE = 'nestjs-distributed-lock';
const OUTCOMES: LockEvent['type'][] = ['acquired', 'busy', 'unavailable', 'released', 'lost'];
const SECONDS = {
  unit: 's',
  advice: { explicitBucketBoundaries: [0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600] },
};

/** Where `instrumentLocks` reports, and what. */
export interface InstrumentOptions {
  /** @default the global one, so start the SDK first */
  meterProvider?: MeterProvider;
  /** @default the global one */
  tracerProvider?: TracerProvider;
  /**
   * Puts keys and holders on spans. Keys often contain personal data. Metrics never have them.
   * @default false
   */
  recordKeys?: boolean;
}

/**
 * Reports an application's locks as metrics, and each wait and each locked work as a span, until the
 * application closes. Call it once, before the first lock is taken. An exporter's failure cannot
 * affect a lock.
 */
export function instrumentLocks(
  locks: DistributedLockService,
  { meterProvider = metrics, tracerProvider = trace, ...others }: InstrumentOptions = {},
): void {
  const { recordKeys = false } = readOptions(others, ['recordKeys'], 'instrumentLocks');
  const tracer = tracerProvider.getTracer(SCOPE);
  measure(locks.locker, meterProvider.getMeter(SCOPE));
  traceWaits(locks.locker, tracer, recordKeys);
  traceWork(locks.locker, tracer, recordKeys);
}

function measure(locker: Locker, meter: Meter): void {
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
  const labels = new Set<string>();
  // An alert on an increase misses the first loss unless its series already exists.
  const startAtZero = (label: string): void => {
    if (labels.has(label)) return;
    labels.add(label);
    for (const type of OUTCOMES) outcomes.add(0, { 'lock.label': label, 'lock.outcome': type });
  };
  declaredLabels.forEach(startAtZero);

  const gauge = (
    name: string,
    description: string,
    counts: (call: Call) => boolean,
  ): (() => void) => {
    const instrument = meter.createObservableGauge(name, { description });
    const observe: Parameters<typeof instrument.addCallback>[0] = (result) => {
      const byLabel = new Map([...labels].map((label) => [label, 0]));
      for (const {
        settings: { label },
      } of locker.calls.toArray().filter(counts)) {
        startAtZero(label);
        byLabel.set(label, (byLabel.get(label) ?? 0) + 1);
      }
      byLabel.forEach((count, label) => result.observe(count, { 'lock.label': label }));
    };
    instrument.addCallback(observe);
    return () => instrument.removeCallback(observe);
  };
  const stops = [
    gauge('lock.held', 'Locks that this instance holds', (call) => call.isAnnounced),
    gauge('lock.waiting', 'Calls of this instance that wait for a lock', (call) => !!call.waiter),
  ];

  locker.events.stream.subscribe({
    next(event) {
      const attributes = { 'lock.label': event.label, 'lock.outcome': event.type };
      startAtZero(event.label);
      outcomes.add(1, attributes);
      if ('holdMs' in event) holds.record(event.holdMs / 1000, attributes);
      else waits.record(event.waitMs / 1000, attributes);
    },
    complete: () => stops.forEach((stop) => stop()),
  });
}

function traceWaits({ events }: Locker, tracer: Tracer, recordKeys: boolean): void {
  events.stream.subscribe((event) => {
    if ('holdMs' in event) return;
    const { label, type, keys, waitedFor, holder, waitMs } = event;
    const attributes: Attributes = { 'lock.label': label, 'lock.outcome': type };
    if (recordKeys) attributes['lock.keys'] = [...keys];
    if (recordKeys && waitedFor !== null) attributes['lock.waited_for'] = waitedFor;
    if (recordKeys && holder) {
      attributes['lock.holder'] = `${holder.label} (pid ${holder.pid} on ${holder.host})`;
    }
    // The event comes in the caller's async context, so the span gets the right parent.
    const span = tracer.startSpan('lock.wait', { attributes, startTime: Date.now() - waitMs });
    if (type === 'unavailable') span.setStatus({ code: SpanStatusCode.ERROR });
    span.end();
  });
}

function traceWork(locker: Locker, tracer: Tracer, recordKeys: boolean): void {
  const safely = <T>(report: () => T): T | undefined => {
    try {
      return report();
    } catch (error) {
      locker.log.warnOnce(`Tracing threw ${String(error)}`);
      return undefined;
    }
  };
  const end = (span: Span, { loss }: Call): void => {
    if (loss) span.setStatus({ code: SpanStatusCode.ERROR, message: 'the lock was lost' });
    span.end();
  };
  locker.runWork = async <T>(call: Call, work: Work<T>): Promise<T> => {
    const attributes: Attributes = { 'lock.label': call.settings.label };
    if (recordKeys) attributes['lock.keys'] = [...call.keys];
    const span = safely(() => tracer.startSpan('lock.hold', { attributes }));
    if (!span) return runUnder(call, work);
    try {
      return await context.with(trace.setSpan(context.active(), span), () => runUnder(call, work));
    } finally {
      safely(() => end(span, call));
    }
  };
}
