import { SpanStatusCode } from '@opentelemetry/api';
import {
  AggregationTemporality,
  InMemoryMetricExporter,
  MeterProvider,
} from '@opentelemetry/sdk-metrics';
import { PeriodicExportingMetricReader } from '@opentelemetry/sdk-metrics';
import {
  BasicTracerProvider,
  InMemorySpanExporter,
  SimpleSpanProcessor,
} from '@opentelemetry/sdk-trace-base';
import { expect, onTestFinished, test } from 'vitest';
import { WithLock } from '../../lib/index.js';
import { instrumentLocks } from '../../lib/opentelemetry.js';
import { attachLocks } from '../../lib/testing.js';
import { openService } from '../support/app.js';
import { freePort } from '../support/processes.js';

function instrumented(options = {}) {
  const locks = openService(options);
  const exporter = new InMemoryMetricExporter(AggregationTemporality.CUMULATIVE);
  const spans = new InMemorySpanExporter();
  const meterProvider = new MeterProvider({
    readers: [new PeriodicExportingMetricReader({ exporter })],
  });
  const tracerProvider = new BasicTracerProvider({
    spanProcessors: [new SimpleSpanProcessor(spans)],
  });
  onTestFinished(() => meterProvider.shutdown());
  instrumentLocks(locks, { meterProvider, tracerProvider });
  /** Each data point, by its name and attributes. */
  async function collect(): Promise<any> {
    await meterProvider.forceFlush();
    const { metrics } = exporter.getMetrics().at(-1)!.scopeMetrics[0]!;
    return Object.fromEntries(
      metrics.flatMap(({ descriptor, dataPoints }) =>
        dataPoints.map(({ attributes, value }) => [
          [descriptor.name, ...Object.values(attributes)].join(' '),
          value,
        ]),
      ),
    );
  }
  return { locks, spans, collect };
}

class Shop {
  @WithLock('coupon:<userId>', { wait: 50 })
  async claim(userId, work) {
    return work(userId);
  }
}

test('metrics and spans carry the template and never the key', async () => {
  const { locks, spans, collect } = instrumented();
  const shop = attachLocks(new Shop(), locks);
  const during = await shop.claim('alice', async () => {
    await expect(shop.claim('alice', () => {})).rejects.toThrow('busy');
    return collect();
  });
  expect(during['lock.held coupon:<userId>']).toBe(1);
  const after = await collect();
  expect(after).toMatchObject({
    'lock.held coupon:<userId>': 0,
    'lock.outcomes coupon:<userId> acquired': 1,
    'lock.outcomes coupon:<userId> busy': 1,
    'lock.outcomes coupon:<userId> released': 1,
    'lock.wait.duration coupon:<userId> acquired': { count: 1 },
  });
  expect(after['lock.wait.duration coupon:<userId> busy'].sum).toBeGreaterThanOrEqual(0.05);
  expect(after['lock.hold.duration coupon:<userId> released'].sum).toBeGreaterThanOrEqual(0.05);
  expect(JSON.stringify(after)).not.toContain('alice');
  const finished = spans.getFinishedSpans();
  expect(finished.map(({ name, attributes }) => [name, attributes])).toEqual([
    ['lock.wait', { 'lock.label': 'coupon:<userId>', 'lock.outcome': 'acquired' }],
    ['lock.wait', { 'lock.label': 'coupon:<userId>', 'lock.outcome': 'busy' }],
  ]);
  const [seconds, nanoseconds] = finished[1]!.duration;
  expect(seconds * 1000 + nanoseconds / 1e6).toBeGreaterThan(45);
});

test('a wait that ends in an outage is an error span', async () => {
  const { locks, spans } = instrumented({ redis: `redis://127.0.0.1:${await freePort()}` });
  await expect(locks.tryAcquire('k')).rejects.toThrow('unavailable');
  expect(spans.getFinishedSpans().map(({ status }) => status.code)).toEqual([SpanStatusCode.ERROR]);
});
