import { openSync, writeSync } from 'node:fs';

/** Each line is written before the process goes on, so that a kill loses none. */
export function openJournal(file) {
  const descriptor = openSync(file, 'a');
  let serial = 0;
  const amend = (record, facts) => {
    writeSync(descriptor, `${JSON.stringify([record.id, facts])}\n`);
    return Object.assign(record, facts);
  };
  return { amend, add: (facts) => amend({ id: `${process.pid}.${serial++}` }, facts) };
}
