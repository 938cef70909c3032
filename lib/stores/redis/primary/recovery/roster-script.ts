// Calls lua/roster-script.lua, which describes the arguments and the reply.
import { createHash } from 'node:crypto';
import type { Redis } from 'ioredis';
import type { KeyLayout } from '../../scripts/key-layout.js';
import { ROSTER_SCRIPT } from '../../scripts/lua/embedded.js';
import { isEnding, type Fact, type Presence, type RosterReply } from './roster.js';
import type { RosterRequest } from './roster.js';

const HASH = createHash('sha1').update(ROSTER_SCRIPT).digest('hex');

function encode(fact: Fact): unknown[] {
  const [name, serial, lastsFor, body] = fact as Fact<Partial<Presence>>;
  return [name, serial, lastsFor, JSON.stringify(body), body.isActive === true, isEnding(fact)];
}

export async function runRosterScript(
  client: Redis,
  layout: KeyLayout,
  home: number,
  request: RosterRequest & { readonly check?: { readonly isFirst: boolean } },
): Promise<RosterReply> {
  const json = JSON.stringify({ ...request, facts: request.facts?.map(encode) });
  const args = [...layout.rosterKeys(home), json, layout.rosterChannel, home];
  const withSource = (): Promise<unknown> => client.eval(ROSTER_SCRIPT, 3, ...args);
  const orSource = (error: Error): Promise<unknown> =>
    error.message.startsWith('NOSCRIPT') ? withSource() : Promise.reject(error);
  // A second attempt would put an announcement behind its claims, and delay the answer to a restart.
  const isUrgent = request.facts !== undefined || request.check?.isFirst;
  const answer = isUrgent ? withSource() : client.evalsha(HASH, 3, ...args).catch(orSource);
  const [reply, token, facts] = (await answer) as [string, number, string];
  return { ...(JSON.parse(reply) as RosterReply), token, facts: JSON.parse(facts) as Fact[] };
}
