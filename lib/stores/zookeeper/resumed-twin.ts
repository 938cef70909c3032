import type { Ticket } from '../../contract/index.js';
import { OwnRecord } from '../ordered/records.js';
import type { Client } from './client.js';
import { KEPT, writeData } from './layout.js';
import type { Sessions } from './sessions.js';
import type { Twin } from './twins.js';

/**
 * A detached hold, which a new ticket takes over with `keep(true)`. It stays a twin, and each
 * renewal writes the twin again. It cannot become an ephemeral node again: a waiter that has seen
 * only the twin enters as soon as that is gone.
 */
export class ResumedTwin extends OwnRecord {
  readonly parent: string;
  readonly fencingToken: number;
  readonly validFor: number;
  sentAt = 0;
  private readonly keeper: string | undefined;
  private readonly keepUntil: number;
  /** A version that this ticket may overwrite, and when its time is up. */
  private known: { readonly version: number; readonly endsAt: number } | undefined;

  constructor(
    ticket: Ticket,
    readonly id: string,
    detached: Twin,
    private readonly sessions: Sessions,
  ) {
    super(ticket);
    this.parent = sessions.tree.parentOf(ticket.key);
    this.fencingToken = detached.fencingToken!;
    this.validFor = ticket.ttl;
    this.keeper = detached.owner;
    this.keepUntil = performance.now() + ticket.holdAtLeast;
    this.known = { version: detached.version, endsAt: performance.now() + detached.timeLeft };
  }

  client(): Promise<Client> {
    return this.sessions.anyClient();
  }

  keep(): Promise<boolean> {
    const life = Math.max(this.ticket.ttl, Math.ceil(this.keepUntil - performance.now()));
    return this.write(this.ticket.owner, life);
  }

  async leave(keepFor: number): Promise<boolean> {
    if (keepFor > 0) return this.write(this.ticket.owner, keepFor);
    const removed = await this.changeIfOurs((client, version) => client.remove(this.path, version));
    await (await this.client()).remove(this.parent);
    return removed !== undefined;
  }

  detach(keeper: string, keepFor: number): Promise<boolean> {
    return this.write(keeper, keepFor);
  }

  private get path(): string {
    return `${this.parent}/${this.id}${KEPT}`;
  }

  private async write(owner: string, life: number): Promise<boolean> {
    const { ticket, fencingToken } = this;
    const data = writeData({ key: ticket.key, about: ticket.about, owner, fencingToken, life });
    const replaced = await this.changeIfOurs((client, version) =>
      client.overwrite(this.path, data, version),
    );
    if (replaced === undefined) return false;
    if (owner === ticket.owner) this.known = { version: replaced + 1, endsAt: this.sentAt + life };
    return true;
  }

  /** Gives the version that was changed, or `undefined` if the twin has ended or is another's. */
  private async changeIfOurs(
    change: (client: Client, version: number) => Promise<boolean>,
  ): Promise<number | undefined> {
    const client = await this.client();
    const { known } = this;
    this.known = undefined;
    const isFresh = known !== undefined && performance.now() < known.endsAt;
    let version = isFresh ? known.version : await this.readVersion(client);
    while (version !== undefined) {
      this.sentAt = performance.now();
      if (await change(client, version)) break;
      version = await this.readVersion(client);
    }
    return version;
  }

  private async readVersion(client: Client): Promise<number | undefined> {
    const { tree } = this.sessions;
    await tree.reachLeader(client);
    const twin = await tree.twins.read(client, this.path);
    if (!twin) return undefined;
    const mayTakeOver = !this.isGranted && twin.owner === this.keeper;
    return mayTakeOver || twin.owner === this.ticket.owner ? twin.version : undefined;
  }
}
