import { quote, StoreRefusedError } from '../../contract/index.js';
import { TICKETS, type Row, type Send, type Tables } from '../sql/database.js';
import { textValue } from '../sql/literals.js';
import { createTables, postgresDialect, quoteName } from './postgres-dialect.js';

/** Where the user has said that the tables belong. */
export interface SchemaWish {
  /** The `schema` option. */
  readonly chosen: string | undefined;
  /** The `schema` of a URL or of pool options. These are often an ORM's, so a table in use wins. */
  readonly suggested: string | undefined;
}

/** The schemas of one database, as far as they matter to locks. */
interface Survey {
  /** Those that have a lock table. */
  readonly withTable: readonly string[];
  /** Whose table the search path leads to that the role, the database or the URL gives. */
  readonly onDefaultPath: string | undefined;
  /** The same for the path as it is now. Behind a pooler, another client may have changed it. */
  readonly onSessionPath: string | undefined;
  /** Where the default path puts a new table. */
  readonly home: string | undefined;
  /** Whether the schema that the user has named exists. */
  readonly hasWanted: boolean;
}

const FROM_LOCK_TABLES = `FROM pg_catalog.pg_class c
  JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
  WHERE c.relname = '${TICKETS}' AND c.relpersistence <> 't'`;
const SELECT_LOCK_TABLES = `SELECT n.nspname, pg_table_is_visible(c.oid) ${FROM_LOCK_TABLES}
  ORDER BY 1`;
/** Fails as a missing table does, so that the lane looks for the tables again. */
const DEMAND_NO_TABLE = `DO $$ BEGIN IF EXISTS (SELECT ${FROM_LOCK_TABLES}) THEN
  RAISE 'another instance has just created the lock table' USING ERRCODE = '42P01'; END IF; END $$`;
const NAME_THE_SCHEMA = 'Give every instance that shares locks the same schema option';

const list = (schemas: readonly string[]): string => schemas.map(quote).join(' and ');

/** Decides which schema has the tables. Instances with different tables do not exclude each other. */
export class TableFinder {
  private schema: string | undefined;

  constructor(private readonly wish: SchemaWish) {}

  async find(send: Send, warn: (message: string) => void): Promise<Tables> {
    const { chosen, suggested } = this.wish;
    const survey = await takeSurvey(send, chosen ?? suggested);
    const schema = (this.schema = this.choose(survey));
    const exists = survey.withTable.includes(schema);
    const isAskedFor = schema === (chosen ?? suggested);

    const others = survey.withTable.filter((other) => other !== schema);
    if (others.length > 0 && !(exists && schema === chosen)) {
      warn(
        `Locks are kept in schema ${quote(schema)}, but there is also a lock table in ` +
          `${list(others)}, whose users are not excluded. ${NAME_THE_SCHEMA}.`,
      );
    }
    if (!chosen && suggested && !isAskedFor) {
      warn(
        `Locks stay in the table that schema ${quote(schema)} already has, although the ` +
          `connection's settings name ${quote(suggested)}. ${NAME_THE_SCHEMA}.`,
      );
    }

    const dialect = postgresDialect(schema);
    // IF NOT EXISTS alone fails for all but one of the sessions that race.
    const writes = [`SELECT pg_advisory_xact_lock(hashtext('${TICKETS}'))`];
    if (!exists && !isAskedFor) writes.push(DEMAND_NO_TABLE);
    // Even with IF NOT EXISTS this needs a privilege on the database, which many roles lack.
    if (isAskedFor && !survey.hasWanted)
      writes.push(`CREATE SCHEMA IF NOT EXISTS ${quoteName(schema)}`);
    writes.push(...createTables(dialect.tickets, dialect.counters));
    return { dialect, create: { writes, reads: [] } };
  }

  private choose({ withTable, onDefaultPath, onSessionPath, home }: Survey): string {
    const { chosen, suggested } = this.wish;
    if (chosen) return chosen;
    if (this.schema && withTable.includes(this.schema)) return this.schema;
    if (suggested && withTable.includes(suggested)) {
      if (!onDefaultPath || onDefaultPath === suggested) return suggested;
      // Running instances may use either, and a wrong guess would let two callers hold one key.
      throw new StoreRefusedError(
        `PostgreSQL has lock tables in ${list([suggested, onDefaultPath])}. The connection's ` +
          `settings name the first, and the search path leads to the second. ${NAME_THE_SCHEMA}`,
      );
    }
    if (onDefaultPath && onSessionPath && onDefaultPath !== onSessionPath) {
      throw new StoreRefusedError(
        `PostgreSQL has lock tables in ${list([onDefaultPath, onSessionPath])}, and the search ` +
          `path leads now to one and now to the other. ${NAME_THE_SCHEMA}`,
      );
    }
    const schema = onDefaultPath ?? onSessionPath ?? suggested;
    if (schema) return schema;
    if (withTable.length > 0) {
      throw new StoreRefusedError(
        `PostgreSQL has a lock table in schema ${list(withTable)}, where this user's search path ` +
          'does not lead. Set the schema option: to that schema to share its locks, or to ' +
          'another to keep separate ones',
      );
    }
    if (home) return home;
    throw new StoreRefusedError(
      "PostgreSQL has no schema on this user's search path. Name one with the schema option",
    );
  }
}

async function takeSurvey(send: Send, wanted: string | undefined): Promise<Survey> {
  const [session, , byDefault, home] = await send({
    writes: [
      SELECT_LOCK_TABLES,
      'SET LOCAL search_path TO DEFAULT',
      SELECT_LOCK_TABLES,
      (values) => `SELECT current_schema(), EXISTS (SELECT FROM pg_catalog.pg_namespace
        WHERE convert_to(nspname::text, 'UTF8') = ${textValue(values, wanted ?? '')})`,
    ],
    reads: [],
  });
  const visible = (rows: Row[]): string | undefined =>
    rows.find(([, isVisible]) => isVisible)?.[0] as string | undefined;
  const [current, hasWanted] = home!.rows[0]!;
  return {
    withTable: byDefault!.rows.map(([schema]) => schema as string),
    onDefaultPath: visible(byDefault!.rows),
    onSessionPath: visible(session!.rows),
    home: (current as string | null) ?? undefined,
    hasWanted: Boolean(hasWanted),
  };
}
