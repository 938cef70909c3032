import { readFileSync } from 'node:fs';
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
import { startInstance } from '../support/instances.js';
import { freePort, until } from '../support/processes.js';
import { startRedis } from '../support/redis.js';

function instrumented(options = {}, settings = {}) {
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
  instrumentLocks(locks, { meterProvider, tracerProvider, ...settings });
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
    ['lock.hold', { 'lock.label': 'coupon:<userId>' }],
  ]);
  const [seconds, nanoseconds] = finished[1]!.duration;
  expect(seconds * 1000 + nanoseconds / 1e6).toBeGreaterThan(45);
});

test('a wait that ends in an outage is an error span', async () => {
  const { locks, spans } = instrumented({ redis: `redis://127.0.0.1:${await freePort()}` });
  await expect(locks.tryAcquire('k')).rejects.toThrow('unavailable');
  expect(spans.getFinishedSpans().map(({ status }) => status.code)).toEqual([SpanStatusCode.ERROR]);
});

test('waiting calls are counted by label, and every outcome starts at 0', async () => {
  const { locks, collect } = instrumented();
  expect((await collect())['lock.outcomes coupon:<userId> lost']).toBe(0);
  const holder = await locks.acquire('k', { label: 'holder' });
  const waiting = [1, 2, 3].map(() => locks.keepLocksDuring(() => locks.withLock('k', () => {})));
  await until('they wait', async () => (await collect())['lock.waiting withLock'] === 3);
  await holder.release();
  await Promise.all(waiting);
  expect(await collect()).toMatchObject({
    'lock.waiting withLock': 0,
    'lock.outcomes holder lost': 0,
  });
});

test('recordKeys puts the key and the holder on spans, and never on metrics', async () => {
  const { locks, spans, collect } = instrumented({}, { recordKeys: true });
  await locks.withLock('secret', () => locks.tryAcquire(['free', 'secret']), {
    label: 'Shop.claim',
  });
  expect(spans.getFinishedSpans().map(({ attributes }) => attributes)).toMatchObject([
    { 'lock.keys': ['secret'] },
    { 'lock.waited_for': 'secret', 'lock.holder': expect.stringMatching(/^Shop.claim \(pid/) },
    { 'lock.keys': ['secret'] },
  ]);
  expect(JSON.stringify(await collect())).not.toContain('secret');
});

test('a tracer that throws affects no lock', async () => {
  const locks = openService();
  const startSpan = () => {
    throw new Error('the exporter is broken');
  };
  instrumentLocks(locks, { tracerProvider: { getTracer: () => ({ startSpan }) } as any });
  expect(await locks.withLock('k', () => 'done')).toBe('done');
});

test('with the real SDK, work is traced under lock.hold, and background commands under no request', async () => {
  const { url } = await startRedis();
  const instance = await startInstance({ url, port: await freePort() }, 'telemetry');
  const { spans, scraped } = await instance.report('done');
  const named = (name) => spans.filter((span) => span.name === name);
  const [request, hold] = [named('request')[0], named('lock.hold')[0]];
  expect([named('lock.wait')[0].parent, hold.parent]).toEqual([request.id, request.id]);
  expect(named('get').map(({ parent }) => parent)).toEqual([hold.id]);
  expect(named('step').map(({ parent }) => parent)).toEqual(
    Array(2).fill(named('lock.hold')[1].id),
  );
  // Heartbeats and renewals went on while the requests were open, and after they had ended.
  expect(
    spans.filter(({ name, parent }) => /^(eval|info|ping)/.test(name) && !parent).length,
  ).toBeGreaterThan(3);
  expect(spans.filter(({ name, parent }) => /^(eval|info|ping)/.test(name) && parent)).toEqual([]);

  const rules = /```yaml\n(.*?)```/s.exec(readFileSync('docs/operations.md', 'utf8'))![1]!;
  const series = [...rules.matchAll(/(lock_\w+)(?:\{(\w+="\w+")\})?(?=[[ ])/g)];
  expect(series.length).toBeGreaterThanOrEqual(3);
  for (const [, name, label = ''] of series.filter(([text]) => text !== 'lock_label')) {
    expect(scraped).toMatch(new RegExp(`^${name}\\{.*${label}`, 'm'));
  }
});
