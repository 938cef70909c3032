import type { Safeguard } from '../../contract/index.js';
import type { Row } from '../sql/database.js';

export const SELECT_SETTINGS = `SELECT current_setting('fsync'),
  current_setting('synchronous_standby_names'), (SELECT count(*) FROM pg_stat_replication)`;

/** `rows` are those of `SELECT_SETTINGS`. */
export function postgresSafeguards(rows: readonly Row[], hears: boolean): Safeguard[] {
  const [fsync, standbyNames, standbys] = rows[0]!;
  return [
    {
      name: 'durability',
      on: fsync === 'on',
      detail:
        fsync === 'on'
          ? 'Each lock is on disk before it is granted.'
          : 'A crash of the machine can forget locks. Set fsync = on, unless your host stores ' +
            'the log in another way.',
    },
    standbyConfirmation(standbyNames !== '', Number(standbys)),
    {
      name: 'wake-ups',
      on: hears,
      detail: hears
        ? 'A release notifies the waiters of other instances at once.'
        : 'Behind a pooler, waiters poll. Connect to the server directly for quicker hand-overs.',
    },
  ];
}

function standbyConfirmation(isSynchronous: boolean, standbys: number): Safeguard {
  const name = 'standby confirmation';
  if (isSynchronous) {
    return { name, on: true, detail: 'A synchronous standby has each lock before it is granted.' };
  }
  if (standbys === 0) {
    return { name, on: true, detail: 'No standby is connected, so none can be behind.' };
  }
  const detail =
    'A failover to an asynchronous standby can forget recent locks. Name the standby that may be ' +
    'promoted in synchronous_standby_names.';
  return { name, on: false, detail };
}
