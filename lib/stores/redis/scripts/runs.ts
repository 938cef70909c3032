// Writes a batch's operations in runs of like ones. See lua/batch-script.lua.
import type { LeaseTerms, Request } from '../operations/request.js';

/** The limit that stands for "shared" in Redis. */
const UNLIMITED = 9_999_999;
const NO_NEW_TERMS = '';

export const storedLimit = (limit: number): number => Math.min(limit, UNLIMITED);

export function appendRuns(args: string[], requests: readonly Request[]): void {
  // The script keeps the last terms that it was given, so a lease's are not repeated.
  let statedLease: LeaseTerms | undefined;
  for (let start = 0, end = 1; start < requests.length; start = end++) {
    const first = requests[start]!;
    while (end < requests.length && shareRun(first, requests[end]!)) end++;

    let terms = NO_NEW_TERMS;
    if (first.terms) {
      terms = JSON.stringify(first.terms);
      statedLease = undefined;
    } else if (first.lease && !(statedLease && isSameLease(statedLease, first.lease))) {
      terms = encodeLease(first.lease);
      statedLease = first.lease;
    }
    args.push(first.operation.name, terms, String(end - start));
    for (let index = start; index < end; index++) args.push(requests[index]!.owner);
  }
}

function shareRun(one: Request, other: Request): boolean {
  if (one.operation !== other.operation || one.terms || other.terms) return false;
  if (one.operation.isGrouped) return one.lease!.group === other.lease!.group;
  return !one.lease || isSameLease(one.lease, other.lease!);
}

const isSameLease = (one: LeaseTerms, other: LeaseTerms): boolean =>
  one.ttl === other.ttl &&
  one.about === other.about &&
  one.limit === other.limit &&
  one.holdAtLeast === other.holdAtLeast;

/** Most batches have the same terms as the last one. */
let lastEncoded: { lease: LeaseTerms; json: string } | undefined;

function encodeLease({ ttl, holdAtLeast, limit, about }: LeaseTerms): string {
  const lease = { ttl, holdAtLeast, limit, about };
  if (lastEncoded && isSameLease(lastEncoded.lease, lease)) return lastEncoded.json;
  // Durations are text, which is what the script hands on to Redis.
  const json = JSON.stringify({
    ttl: String(ttl),
    lease: String(Math.max(ttl, holdAtLeast)),
    limit: storedLimit(limit),
    about,
  });
  lastEncoded = { lease, json };
  return json;
}
