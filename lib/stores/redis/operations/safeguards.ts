import type { Safeguard } from '../../../contract/index.js';
import type { Instance } from '../instance.js';
import { infoField } from '../primary/server-info.js';
import type { Session } from '../primary/session.js';
import { toStoreError, unlessForbidden } from '../transport/errors.js';

/** Beyond this many milliseconds, a clock is likely to be stepped when someone corrects it. */
const LARGEST_SKEW = 3000;

type Finding = Omit<Safeguard, 'name'>;

const on = (detail: string): Finding => ({ on: true, detail });
const off = (detail: string): Finding => ({ on: false, detail });

function recovery(instance: Instance, server: Session): Finding {
  const slower = 'so after a restart or flush holders lose their locks and claims wait for a ttl';
  const { layout } = instance;
  const { cannotPublish, cannotSubscribe } = instance.pubSub;
  if (cannotPublish || cannotSubscribe)
    return off(`Redis refuses pub/sub, ${slower}. Allow +publish +subscribe &${layout.prefix}*.`);
  if (/^0*$/.test(server.process.runId)) {
    const remedy =
      server.info === 'refused' ? 'Allow +info.' : 'Check fencing tokens in your writes.';
    return off(
      `INFO gives no run_id, so a flush is noticed, but a failover or a restart from saved data may not be. ${remedy}`,
    );
  }
  return on(
    'After a restart, flush or failover, holders restate their locks and granting resumes.',
  );
}

async function replicaConfirmation(instance: Instance, server: Session): Promise<Finding> {
  const { replicas, info } = server;
  const risk = 'so a failover can admit a second holder';
  if (instance.demandedReplicas === 0)
    return off(`The option replicas is 0, ${risk}. Leave it out.`);
  if (instance.demandedReplicas === undefined && info !== 'all') {
    const remedy = info === 'refused' ? 'Allow +info' : 'Set the option replicas to their number';
    return off(`INFO does not list the replicas, ${risk}. ${remedy}.`);
  }
  if (replicas.needed === 0 && replicas.listed === 0 && !replicas.isReduced)
    return on('The server has no replica. One that is added will confirm each lock.');
  const shortfall = await replicas.confirm(replicas.needed);
  if (replicas.isWaitForbidden) return off(`Redis refuses WAIT, ${risk}. Allow +wait.`);
  if (shortfall) return off(`No lock is granted: ${shortfall.message}. Check the replicas.`);
  if (replicas.needed === 0 && !replicas.isReduced)
    return off(`INFO lists a replica, but none confirms a WAIT, ${risk}. Check the replicas.`);
  if (replicas.backing !== 'replicas') {
    const remedy = instance.demandedReplicas ? 'Raise the option replicas' : 'Check the others';
    return off(`Only ${replicas.needed} of the replicas confirm each lock. ${remedy}.`);
  }
  return on(`Each lock is confirmed by every replica (${replicas.needed}).`);
}

function eviction(memory: string | undefined): Finding {
  const remedy = 'Set maxmemory-policy to noeviction or a volatile-* policy.';
  const policy = infoField(memory ?? '', 'maxmemory_policy');
  if (policy === undefined) return off(`INFO does not give the eviction policy. ${remedy}`);
  if (!policy.startsWith('allkeys')) return on(`The policy ${policy} keeps the records of locks.`);
  if (infoField(memory!, 'maxmemory') === '0') return on('There is no maxmemory to evict for.');
  return off(`The policy ${policy} can evict the records of locks. ${remedy}`);
}

/** The server's clock was read between `before` and `after` on ours. */
function clock(serverTime: number, before: number, after: number): Finding {
  const skew = Math.max(before - serverTime, serverTime - after, 0);
  if (skew <= LARGEST_SKEW) return on(`The server's clock is within ${skew + 1} ms of this one.`);
  return off(
    `The server's clock is ${Math.round(skew / 1000)} s from this one, and a step forward ends leases early. Run NTP on both.`,
  );
}

function wakeUps({ pubSub, layout }: Instance): Finding {
  const { cannotSubscribe, cannotPublish } = pubSub;
  if (!cannotSubscribe && !cannotPublish) return on('A release wakes the next waiter at once.');
  const command = cannotSubscribe ? 'SUBSCRIBE' : 'PUBLISH in scripts';
  return off(
    `Redis refuses ${command}, so waiters poll. Allow +publish +subscribe &${layout.prefix}*.`,
  );
}

async function examine(instance: Instance, server: Session): Promise<Safeguard[]> {
  const client = await server.link.connected();
  const before = Date.now();
  const [seconds, micros] = await client.time();
  const serverTime = Number(seconds) * 1000 + Math.floor(Number(micros) / 1000);
  const clockFinding = clock(serverTime, before, Date.now());
  return [
    { name: 'recovery', ...recovery(instance, server) },
    { name: 'replica confirmation', ...(await replicaConfirmation(instance, server)) },
    { name: 'eviction', ...eviction(await client.info('memory').catch(unlessForbidden)) },
    { name: 'wake-ups', ...wakeUps(instance) },
    { name: 'clock', ...clockFinding },
  ];
}

/** Each safeguard is on only if it is on for every server. `nameOf` says for which it is not. */
export function mergeSafeguards(
  reports: readonly (readonly Safeguard[])[],
  nameOf: (server: number, detail: string) => string,
): Safeguard[] {
  const merged = new Map<string, Safeguard>();
  reports.forEach((report, server) => {
    for (const { name, on, detail } of report) {
      const known = merged.get(name);
      if (!known || (known.on && !on))
        merged.set(name, { name, on, detail: on ? detail : nameOf(server, detail) });
    }
  });
  return [...merged.values()];
}

export async function findSafeguards(
  instance: Instance,
  servers: readonly Session[],
): Promise<Safeguard[]> {
  const reports = await Promise.all(servers.map((server) => examine(instance, server))).catch(
    (error: Error) => Promise.reject(toStoreError(error)),
  );
  return mergeSafeguards(reports, (server, detail) =>
    servers.length > 1 ? `${servers[server]!.name}: ${detail}` : detail,
  );
}
