/** One server of a cluster. An IPv6 `host` keeps its brackets. */
export interface Address {
  /** In lower case, or empty. */
  readonly scheme: string;
  readonly host: string;
  readonly port: number;
}

/** What `scheme://user:password@one:port,two:port/path` says. */
export interface Addresses {
  readonly servers: readonly Address[];
  readonly auth?: { readonly username: string; readonly password: string };
  /** With no slash at its end, so possibly empty. */
  readonly path: string;
}

const SERVER =
  /^(?:(\w+):\/\/)?(?:([^:@/]+):([^@/]*)@)?([\w.-]+|\[[\da-f:.]+\])(?::(\d{1,5}))?((?:\/[^/@]+)*)\/?$/i;

/** Gives `undefined` for malformed text, so that no error repeats a password. */
export function readAddresses(text: string, defaultPort: number): Addresses | undefined {
  const servers: Address[] = [];
  let auth: Addresses['auth'];
  let path = '';
  for (const part of text.split(',')) {
    const [, scheme = servers[0]?.scheme ?? '', user, password = '', host, digits, tail = ''] =
      SERVER.exec(part.trim()) ?? [];
    const port = Number(digits ?? defaultPort);
    if (!host || port < 1 || port > 65_535 || path) return undefined;
    try {
      if (user)
        auth = { username: decodeURIComponent(user), password: decodeURIComponent(password) };
    } catch {
      return undefined;
    }
    servers.push({ scheme: scheme.toLowerCase(), host, port });
    path = tail;
  }
  return { servers, auth, path };
}
