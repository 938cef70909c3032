import { createHash } from 'node:crypto';
import { Command } from 'ioredis';
import type { Instance } from '../instance.js';
import type { ReconnectingClient } from '../transport/reconnecting-client.js';
import type { Batch } from './batcher.js';
import { BATCH_SCRIPT, CLAIM_SCRIPT, RELEASE_SCRIPT } from './lua/embedded.js';
import { appendRuns } from './runs.js';

/**
 * lua/operations.lua describes it. A number is the token, and says that every answer is 1. An
 * empty list says that the server had forgotten something, so that nothing was done.
 */
export type Reply = number | readonly [token?: number, micros?: number, ...answers: unknown[]];

export const FIRST_ANSWER = 2;

interface Script {
  readonly source: string;
  readonly hash: string;
}

const [BATCH, CLAIM, RELEASE] = [BATCH_SCRIPT, CLAIM_SCRIPT, RELEASE_SCRIPT].map((source) => {
  return { source, hash: createHash('sha1').update(source).digest('hex') };
}) as [Script, Script, Script];

const SHORT_SCRIPTS: Partial<Record<string, Script>> = {
  claim: CLAIM,
  try: CLAIM,
  tryTogether: CLAIM,
  release: RELEASE,
};

const AS_TEXT = { replyEncoding: 'utf8' } as const;

/** Calls the scripts for locks on one server, and knows which of them it has loaded. */
export class ScriptCalls {
  /** `EVAL` loads a script too, so `SCRIPT` is never needed. */
  readonly loaded = new Set<Script>();

  constructor(
    private readonly instance: Instance,
    private readonly link: ReconnectingClient,
  ) {}

  /**
   * Rejects with the text that Redis sent.
   *
   * @param epoch What the slot must have, or empty if it does not keep the epoch.
   */
  run(batch: Batch, epoch: string): Promise<Reply> {
    const { client } = this.link;
    if (!client) return Promise.reject(new Error('Redis closed the connection'));
    const { layout, tokens } = this.instance;
    const { records, queue } = layout.helperKeys(batch.slot);
    const { requests } = batch;

    // The script's place is filled in last. lua/stored.lua describes the rest.
    const args = ['', String(requests.length + 2), records, batch.omitsQueue ? records : queue];
    for (const { target } of requests) args.push(typeof target === 'string' ? target : records);
    const greatest = String(tokens.greatest);
    const floor = tokens.floor > tokens.greatest ? String(tokens.floor) : greatest;
    args.push(epoch, layout.onlySlot === undefined ? '0' : greatest, floor);

    // A lone release, or a lone claim of the plainest kind, has a short script of its own.
    const { operation, owner, lease } = requests[0]!;
    let script = (requests.length === 1 && SHORT_SCRIPTS[operation.name]) || BATCH;
    if (script === CLAIM && (lease!.limit > 1 || lease!.holdAtLeast > lease!.ttl)) script = BATCH;
    if (script === RELEASE) args.push(owner);
    else if (script === CLAIM) args.push(operation.name, owner, String(lease!.ttl), lease!.about);
    else appendRuns(args, requests);

    const isLoaded = this.loaded.has(script);
    if (!isLoaded) this.loaded.add(script);
    args[0] = isLoaded ? script.hash : script.source;
    const command = new Command(isLoaded ? 'evalsha' : 'eval', [], AS_TEXT);
    // Not given to the constructor, whose flattening costs more than the rest of the command.
    command.args = args;
    if (batch.isAsking) client.asking().catch(() => {});
    return client.sendCommand(command) as Promise<Reply>;
  }
}
