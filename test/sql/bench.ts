import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { describe, expect, onTestFinished } from 'vitest';
import { StoreRefusedError } from '../../lib/index.js';
import { stripeOf } from '../../lib/stores/sql/stripes.js';
import { conformanceCases } from '../stores/cases/conformance-cases.js';
import { openService } from '../support/app.js';
import { processCases } from '../stores/cases/process-cases.js';
import { logged } from '../support/log.js';
import { scratchDirectory } from '../support/processes.js';
import { startProxy } from '../support/proxy.js';

const randomId = () => randomBytes(9).toString('base64url');

/** A URL with some of its parts replaced. */
export const urlWith = (url, parts) => Object.assign(new URL(url), parts).href;

const CANDIDATES = Array.from({ length: 10_000 }, (_, index) => `neighbour:${index}`);

/** A key that this counter row orders. */
export const inStripe = (prefix, stripe) =>
  CANDIDATES.find((key) => stripeOf(prefix + key) === stripe);

/** Keys that share a counter row, and so a connection and a batch, with `key`. */
export function sameStripe(prefix, key, count) {
  return CANDIDATES.filter((other) => stripeOf(prefix + other) === stripeOf(prefix + key)).slice(
    0,
    count,
  );
}

/** One test's applications and connections, which share a prefix and are closed when it ends. */
export function sqlBench({ server, Store, connect, begin }, url = server.url, storeOptions = {}) {
  const prefix = `lock:${randomId()}:`;
  const store = new Store(url, storeOptions);
  return {
    prefix,
    store,
    app: (options = {}) => openService({ store, prefix, storeTimeout: '10s', ...options }),
    /** The store without the core, which would renew and retry. */
    bare: (timeout = 10_000, nudge = (_owner?: string) => {}) => {
      const instanceId = randomId();
      const connection = store.open({
        prefix,
        instanceId,
        ttl: 30_000,
        timeout,
        nudge,
        warn() {},
        log() {},
      });
      onTestFinished(() => connection.close());
      const terms = { limit: 1, ttl: 30_000, holdAtLeast: 0, about: '1 host label' };
      const ticket = (key, overrides = {}) => {
        return { key: prefix + key, owner: instanceId + randomId(), ...terms, ...overrides };
      };
      return { connection, ticket };
    },
    /** A connection of the application's own, with a transaction open. */
    transaction: async (level = 'REPEATABLE READ') => {
      const connection = await connect(url);
      onTestFinished(() => connection.end());
      for (const statement of begin(level)) await connection.query(statement);
      return connection;
    },
  };
}

/** What `guardTransaction` needs of a lock, for a ticket that the core does not know. */
export const lockOf = (ticket) => ({ keys: ['key'], tickets: [ticket], assertHeld() {} });

/** An empty database, and its URL. */
export async function newDatabase(server, name) {
  await server.query(`CREATE DATABASE ${name}`);
  return urlWith(server.url, { pathname: name });
}

/** Expects a call that would wait for ever to be refused, and gives the message. */
export async function refusalOf(locks) {
  const error = await locks.acquire('key', { wait: Infinity }).catch((reason) => reason);
  expect(error.cause).toBeInstanceOf(StoreRefusedError);
  expect(inspect([error, logged], { depth: 9 })).not.toContain('secret');
  return error.message;
}

/** A self-signed certificate and its key, as files. */
export function createCertificate(hostName) {
  const directory = scratchDirectory();
  const [cert, key] = ['server.crt', 'server.key'].map((name) => join(directory, name));
  const request = 'req -x509 -newkey rsa:2048 -nodes -days 2'.split(' ');
  const names = ['-subj', `/CN=${hostName}`, '-addext', `subjectAltName=DNS:${hostName}`];
  execFileSync('openssl', [...request, ...names, '-keyout', key!, '-out', cert!], {
    stdio: 'pipe',
  });
  return { cert, key };
}

export async function proxied(server) {
  const proxy = await startProxy(server.port);
  onTestFinished(() => proxy.close());
  return { proxy, url: urlWith(server.url, { port: proxy.port }) };
}

export function conformance(title, createStore) {
  describe(`conformance ${title}`, () => {
    conformanceCases(createStore);
  });
}

export function acrossProcesses(server) {
  describe('across processes', () => {
    processCases({
      url: () => server.url,
      async behindProxy() {
        const { proxy, url } = await proxied(server);
        return { url, silence: () => proxy.silence() };
      },
    });
  });
}
