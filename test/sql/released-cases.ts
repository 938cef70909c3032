import { expect, test } from 'vitest';
import { releasedApp } from '../stores/cases/deploy-cases.js';
import { RELEASES } from '../support/released.js';
import { newDatabase, sqlBench } from './bench.js';

/** The tables of an earlier release, for either dialect. */
export function releasedCases(target) {
  test.for(RELEASES)('the tables that %s made serve both', async (release, context) => {
    const url = await newDatabase(target.server, `made_by_${release.replaceAll('.', '_')}`);
    const { bare, prefix } = sqlBench(target, url);
    const old = await releasedApp(release, url, prefix, context);
    await old.acquire('old');
    const { connection, ticket } = bare();
    expect((await connection.claim(ticket('old'), false)).held).toBe(false);
    const note = ticket('new', { about: `1 host ${'x'.repeat(8000)}` });
    await connection.claim(note, false);
    expect((await connection.inspect(note.key)).holders[0].about).toBe(note.about);
    expect(await old.tryAcquire('new')).toBeNull();
  });
}
