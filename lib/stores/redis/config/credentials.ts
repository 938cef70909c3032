import type { RedisOptions } from 'ioredis';
import { StoreRefusedError } from '../../../contract/index.js';

/** What a connection logs in with. Without a `username`, the one in the settings is used. */
interface Login {
  username?: string;
  password: string;
}

/** The user's function that gives the current login. */
export type CredentialsProvider = () => Login | Promise<Login>;

/** Gives the settings to lay over a server's own, just before each new connection. */
export type FreshLogin = () => Promise<Pick<RedisOptions, 'username' | 'password'>>;

/** Checks each answer of the user's function. No error repeats the answer, which is a secret. */
export function loginFrom(provider: CredentialsProvider): FreshLogin {
  return async () => {
    let login: Partial<Login> | undefined;
    try {
      login = await provider();
    } catch (error) {
      const reason = error instanceof Error ? error.message : String(error);
      throw new Error(`the credentials function failed: ${reason}`, { cause: error });
    }
    const { username, password } = login ?? {};
    if (typeof password !== 'string' || typeof (username ?? '') !== 'string') {
      throw new StoreRefusedError(
        'the credentials function must give { username, password } as text',
      );
    }
    return username ? { username, password } : { password };
  };
}

/**
 * Follows a login that the application changes in its client's settings. Until it does, nothing is
 * laid over, because single nodes of a Cluster may have passwords of their own.
 */
export function loginChangedIn(settings: () => RedisOptions | undefined): FreshLogin {
  const first = { ...settings() };
  let hasChanged = false;
  return async () => {
    const { username, password } = settings() ?? {};
    hasChanged ||= username !== first.username || password !== first.password;
    return hasChanged ? { username, password } : {};
  };
}
