import { Catch, type ArgumentsHost } from '@nestjs/common';
import { BaseExceptionFilter } from '@nestjs/core';
import { throwError } from 'rxjs';
import { LockError } from '../contract/index.js';

/**
 * Gives callers outside HTTP the body that HTTP callers get, `{ statusCode, message, code }`.
 * Without it, microservices and gateways say "Internal server error" for every lock error, and
 * GraphQL shows the message that was meant for the log. Over HTTP it adds `Retry-After` to 409 and
 * 503. Use `@UseFilters(LockErrorFilter)`.
 */
@Catch(LockError)
export class LockErrorFilter extends BaseExceptionFilter<LockError> {
  override catch(error: LockError, host: ArgumentsHost): unknown {
    const body = error.getResponse() as { message: string };
    switch (host.getType<string>()) {
      case 'http':
        this.adviseRetry(error, host);
        return super.catch(error, host);
      case 'rpc':
        return throwError(() => body);
      case 'ws':
        return host.switchToWs().getClient<NodeJS.EventEmitter>().emit('exception', body);
      default:
        // GraphQL servers show `extensions`, but Apollo's driver replaces an HttpException's code.
        throw Object.assign(new Error(body.message), { extensions: body });
    }
  }

  private adviseRetry({ code }: LockError, host: ArgumentsHost): void {
    if (code !== 'LOCK_BUSY' && code !== 'LOCK_UNAVAILABLE') return;
    const server = (this.applicationRef ?? this.httpAdapterHost?.httpAdapter)!;
    const response: unknown = host.switchToHttp().getResponse();
    if (!server.isHeadersSent(response)) server.setHeader(response, 'Retry-After', '1');
  }
}
