import type { Instance } from '../../instance.js';
import type { Request } from '../../operations/request.js';
import type { Backing, RosterReply, RosterRequest } from './roster.js';

/** What the recovery needs of one primary. Nothing that it sends is held back. */
export interface RecoveryHost {
  readonly instance: Instance;
  serverName(): string;
  backing(): Backing;
  servesSlot(slot: number): boolean;
  /** On a Cluster, asks again which slots this primary has. */
  refreshSlots(): Promise<void>;
  send<T>(request: Request<T>): Request<T>;
  /** Runs the roster's script. It is written before this returns. */
  exchange(request: RosterRequest): Promise<RosterReply>;
}

export const serves = (host: RecoveryHost, key: string): boolean =>
  host.servesSlot(host.instance.layout.slotOf(key));
