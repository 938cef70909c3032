import type { Duplex } from 'node:stream';
import { Etcd3 } from 'etcd3';
import type * as rpc from 'etcd3';
import { SilenceTimer } from '../../timing/silence-timer.js';
import { requireInternals } from '../ordered/client-internals.js';
import { fromGrpcError } from './etcd-errors.js';
import type { EtcdTarget } from './etcd-source.js';

/** The request and the response of each call that is used. */
export interface Calls {
  txn: [rpc.ITxnRequest, rpc.ITxnResponse];
  range: [rpc.IRangeRequest, rpc.IRangeResponse];
  leaseGrant: [rpc.ILeaseGrantRequest, rpc.ILeaseGrantResponse];
  leaseKeepAlive: [rpc.ILeaseKeepAliveRequest, rpc.ILeaseKeepAliveResponse];
  authenticate: [rpc.IAuthenticateRequest, rpc.IAuthenticateResponse];
}

export type WatchStream = rpc.IDuplexStream<rpc.IWatchRequest, rpc.IWatchResponse>;

type Service = 'KV' | 'Lease' | 'Auth' | 'Watch';
type Callback = (error: Error | null, response?: unknown) => void;
type Invoke = (method: string, request?: object, callback?: Callback) => { cancel(): void };

const SERVICES = {
  txn: 'KV',
  range: 'KV',
  leaseGrant: 'Lease',
  leaseKeepAlive: 'Lease',
  authenticate: 'Auth',
} as const;

/** @throws Error if the installed etcd3 does not give out its gRPC stubs as 1.1.2 does. */
export function checkClient(): void {
  // A client connects only when it is used.
  const pool = Reflect.get(new Etcd3(), 'pool') as { withConnection?: unknown } | undefined;
  requireInternals('etcd3', '1.1.2', {
    'pool.withConnection': typeof pool?.withConnection === 'function',
  });
}

/**
 * The connection to one member. It uses etcd3's gRPC stubs directly: etcd3's own calls cannot be
 * cancelled and are repeated unseen, so that a release whose reply was lost would look like a loss.
 */
export class Member extends Etcd3 {
  private readonly stubs = new Map<Service, Promise<Invoke>>();
  private readonly underWay = new Set<{ cancel(): void }>();
  private token: Promise<string | undefined> | undefined;
  private closed = false;

  constructor(
    private readonly host: string,
    private readonly target: EtcdTarget,
    private readonly timeout: number,
  ) {
    super({
      hosts: host,
      credentials: target.credentials,
      grpcOptions: {
        'grpc.max_receive_message_length': -1,
        'grpc.enable_channelz': 0,
        'grpc.enable_retries': 0,
        ...target.grpcOptions,
        // A shared socket would bring its silence, or its growing back-off, to the next attempt.
        'grpc.use_local_subchannel_pool': 1,
      },
    });
  }

  async call<M extends keyof Calls>(method: M, request: Calls[M][0]): Promise<Calls[M][1]> {
    const invoke = await this.stub(SERVICES[method]);
    return new Promise((resolve, reject) => {
      const call = invoke(method, request, (error, response) => {
        silence.stop();
        this.underWay.delete(call);
        if (error) reject(fromGrpcError(error, this.host));
        else resolve(response as Calls[M][1]);
      });
      this.underWay.add(call);
      // Each call is timed alone, because an election can swallow one while others are answered.
      const silence = new SilenceTimer(this.timeout, () => {
        reject(new Error(`etcd at ${this.host}: no answer within ${this.timeout} ms`));
        call.cancel();
      }).start();
    });
  }

  async openWatch(): Promise<WatchStream> {
    return (await this.stub('Watch'))('watch') as WatchStream;
  }

  /** Calls that are under way run on until they are answered, time out or are cancelled. */
  override close(): void {
    this.closed = true;
    super.close();
  }

  get isIdle(): boolean {
    return this.underWay.size === 0;
  }

  cancelCalls(): void {
    for (const call of this.underWay) call.cancel();
  }

  private stub(service: Service): Promise<Invoke> {
    if (!this.stubs.has(service)) this.stubs.set(service, this.createStub(service));
    return this.stubs.get(service)!;
  }

  private async createStub(service: Service): Promise<Invoke> {
    const token = service === 'Auth' ? undefined : await (this.token ??= this.logIn());
    const { client, metadata } = await this.pool.withConnection(service, (stub) => stub);
    if (token) metadata.set('token', token);
    const methods = client as unknown as Record<
      string,
      (...args: unknown[]) => Duplex & { cancel(): void }
    >;
    return (method, request, callback) => {
      if (this.closed) throw new Error(`etcd at ${this.host}: No connection established`);
      if (!request) return methods[method]!(metadata);
      if (method !== 'leaseKeepAlive') return methods[method]!(request, metadata, callback);
      // etcd has this only as a stream, which is used here for one request and its answer.
      const stream = methods[method]!(metadata).on('error', callback!);
      return stream.on('data', (response) => callback!(null, response)).end(request);
    };
  }

  private async logIn(): Promise<string | undefined> {
    if (!this.target.auth) return undefined;
    const { username: name, password } = this.target.auth;
    try {
      return (await this.call('authenticate', { name, password })).token;
    } catch (error) {
      // Credentials are rolled out before the cluster starts to ask for them.
      if (/authentication is not enabled/.test((error as Error).message)) return undefined;
      throw error;
    }
  }
}
