/** A replica that vanishes may have been promoted, so it counts until a failover would show. */
const REPLICA_MEMORY = 5000;

const field = (info: string, name: string): string | undefined =>
  new RegExp(`^${name}:(.*?)\\r?$`, 'm').exec(info)?.[1];

/** What `INFO` has said about the server behind one link. */
export class ServerFacts {
  /** By the server's clock, the latest moment at which it can have restarted; or 0. */
  restartedAt = 0;
  replicas = 0;
  private replicasSeenAt = 0;
  private runId: string | undefined;

  /** Answers whether this is another process than the link last saw. A first sight is not. */
  noteServer(info: string): boolean {
    const [previous, runId] = [this.runId, field(info, 'run_id')];
    this.runId = runId;
    if (previous === undefined || previous === runId) return false;
    const now = Math.floor(Number(field(info, 'server_time_usec') ?? Date.now() * 1000) / 1000);
    // The uptime is a difference of whole seconds.
    const endOfFirstSecond =
      (Math.floor(now / 1000) - Number(field(info, 'uptime_in_seconds')) + 1) * 1000;
    this.restartedAt = Math.min(now, endOfFirstSecond);
    this.replicas = 0;
    return true;
  }

  /** @throws Error if the server is no longer a primary. */
  noteReplication(info: string): void {
    if (field(info, 'role') === 'slave')
      throw new Error('the server is a replica, not the primary');
    const online = info.match(/^slave\d+:.*state=online/gm)?.length ?? 0;
    const now = performance.now();
    if (online < this.replicas && now - this.replicasSeenAt < REPLICA_MEMORY) return;
    this.replicas = online;
    this.replicasSeenAt = now;
  }
}
