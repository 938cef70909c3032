import type { HolderRecord, KeyRecord } from '../../contract/index.js';
import { count } from './poll.js';
import { withoutRound } from './round.js';
import type { Voters } from './voters.js';

/** An inspection costs a request on every server. */
const INSPECTED_AT_ONCE = 50;

/** Reads and breaks the holds that a majority of the servers has. */
export class Holders {
  constructor(private readonly voters: Voters) {}

  async inspect(key: string): Promise<KeyRecord | null> {
    const holders = await this.holdersOf(key);
    return holders.length > 0 ? toRecord(key, holders) : null;
  }

  /** Any majority has every held key. Only one on which its servers differ needs an inspection. */
  async *list(keyPrefix: string): AsyncGenerator<KeyRecord[]> {
    const { majority } = this.voters;
    // A ping would fail on a server that is full or recovering, which can still be read.
    const readable = await this.voters.majorityThat((one) => one.inspect(keyPrefix));
    const unsettled = new Map<string, { readonly holders: string; votes: number }>();
    const isAgreed = ({ key, holders }: KeyRecord): boolean => {
      const named = holders
        .map(({ owner, fencingToken }) => `${owner} ${fencingToken}`)
        .sort()
        .join();
      const tally = unsettled.get(key) ?? { holders: named, votes: 0 };
      unsettled.set(key, tally);
      return tally.holders === named && ++tally.votes === majority && unsettled.delete(key);
    };
    for (const server of readable.slice(0, majority)) {
      for await (const page of server.list(keyPrefix))
        yield page.filter(isAgreed).map(({ key, holders }) => toRecord(key, holders));
    }
    const keys = [...unsettled.keys()];
    while (keys.length > 0) {
      const page = keys.splice(-INSPECTED_AT_ONCE).map((key) => this.inspect(key));
      yield (await Promise.all(page)).filter((record) => record !== null);
    }
  }

  async forceRelease(key: string, owner: string): Promise<boolean> {
    const holder = (await this.holdersOf(key)).find((one) => withoutRound(one.owner) === owner);
    if (!holder) return false;
    const answers = await this.voters.ask((server) => server.forceRelease(key, holder.owner));
    return answers.includes(true);
  }

  /** Those whom the servers that did not answer could make a majority count too. */
  private async holdersOf(key: string): Promise<HolderRecord[]> {
    const answers = await this.voters.ask((server) => server.inspect(key));
    const votesByOwner = new Map<string, HolderRecord[]>();
    for (const vote of answers.flatMap((record) => record?.holders ?? [])) {
      votesByOwner.set(vote.owner, [...(votesByOwner.get(vote.owner) ?? []), vote]);
    }
    const answered = count(answers, () => true);
    return [...votesByOwner.values()]
      .filter(({ length }) => !this.voters.vetoed(answered - length))
      .map(withAgreedToken);
  }
}

function toRecord(key: string, found: readonly HolderRecord[]): KeyRecord {
  const holders = found.map((holder) => ({ ...holder, owner: withoutRound(holder.owner) }));
  return { key, holders, waiting: 0 };
}

/** The holder's token is the one on a majority. Another server may have offered a different one. */
function withAgreedToken(votes: readonly HolderRecord[]): HolderRecord {
  const support = ({ fencingToken }: HolderRecord): number =>
    votes.filter((vote) => vote.fencingToken === fencingToken).length;
  return votes.reduce((best, vote) => (support(vote) > support(best) ? vote : best));
}
