import type { Redis, SentinelAddress } from 'ioredis';
import type { ServerOptions } from '../../config/source.js';
import { infoField } from '../server-info.js';

/** What the deployment itself says of the server that a connection leads to. */
export type Verdict = 'primary' | 'replaced' | 'unknown';

/** Never rejects. `runId` is the connected server's, or empty if it has none. */
export type Authority = (runId: string, askOnce: AskOnce) => Promise<Verdict>;

/** Asks on a connection of its own, and resolves with nothing if that fails. */
export type AskOnce = <T>(
  options: ServerOptions,
  ask: (client: Redis) => Promise<T>,
) => Promise<T | undefined>;

type SlotRange = [first: number, last: number, primary: [host: string, port: number, id: string]];

/** The answer that more than half of those asked have given. It does not wait for the rest. */
function majorityOf(answers: Promise<string | undefined>[]): Promise<string | undefined> {
  const votes = new Map<string, number>();
  return new Promise((resolve) => {
    const counted = answers.map(async (pending) => {
      const answer = await pending;
      if (answer === undefined) return;
      votes.set(answer, (votes.get(answer) ?? 0) + 1);
      if (votes.get(answer)! > answers.length / 2) resolve(answer);
    });
    void Promise.all(counted).then(() => resolve(undefined));
  });
}

/** A fresh connection shows where the address, or the Sentinel that answers, leads by now. */
async function askAddress(
  options: ServerOptions,
  runId: string,
  askOnce: AskOnce,
): Promise<Verdict> {
  const info = await askOnce(options, (client) => client.info('server'));
  if (info === undefined) return 'unknown';
  return (infoField(info, 'run_id') ?? '') === runId ? 'primary' : 'replaced';
}

/** One address, or a majority of the Sentinels. */
export function serverAuthority(options: ServerOptions): Authority {
  const { sentinels, name } = options;
  if (!sentinels) return (runId, askOnce) => askAddress(options, runId, askOnce);

  const askPrimary = async (client: Redis): Promise<string> =>
    String(await client.call('sentinel', 'get-master-addr-by-name', name!));
  return async (runId, askOnce) => {
    const witnesses = new Map<string | undefined, Partial<SentinelAddress>>();
    const answers = sentinels.map(async (sentinel) => {
      const address = await askOnce(sentinelOptions(options, sentinel), askPrimary);
      witnesses.set(address, sentinel);
      return address;
    });
    const address = await majorityOf(answers);
    if (address === undefined) return 'unknown';
    // ioredis follows that Sentinel's answer, with the user's NAT map and TLS settings.
    const throughWitness = { sentinels: [witnesses.get(address)!], updateSentinels: false };
    return askAddress({ ...options, ...throughWitness }, runId, askOnce);
  };
}

function sentinelOptions(
  options: ServerOptions,
  sentinel: Partial<SentinelAddress>,
): ServerOptions {
  return {
    host: sentinel.host ?? '127.0.0.1',
    port: sentinel.port ?? 26379,
    family: sentinel.family ?? options.family,
    username: options.sentinelUsername,
    password: options.sentinelPassword,
    tls: options.sentinelTLS,
  };
}

/** A majority of a Cluster's primaries, this one included, on who serves one of its slots. */
export async function askCluster(
  primaries: ReadonlyMap<string, ServerOptions>,
  address: string,
  slot: number,
  askOnce: AskOnce,
): Promise<Verdict> {
  const askServing = async (client: Redis): Promise<string | undefined> => {
    const ranges = (await client.call('cluster', 'slots')) as SlotRange[];
    return ranges.find(([first, last]) => first <= slot && slot <= last)?.[2][2];
  };
  const answers = new Map(
    [...primaries].map(([node, options]) => [node, askOnce(options, askServing)]),
  );
  const [named, own] = await Promise.all([majorityOf([...answers.values()]), answers.get(address)]);
  if (named === undefined || own === undefined) return 'unknown';
  return named === own ? 'primary' : 'replaced';
}
