import type { Statement, Values } from './database.js';

export const hex = (text: string): string => Buffer.from(text).toString('hex');

/** Text that is too long for its column would fail the whole batch, so it can be cut. */
export const textValue = (values: Values, text: string, mostBytes = Infinity): string =>
  values.bytes(hex(text).slice(0, 2 * mostBytes));

/** The condition that a column has one of these texts. */
export function among(values: Values, column: string, texts: Iterable<string>): string {
  return `${column} IN (${Array.from(texts, (text) => textValue(values, text)).join()})`;
}

/** A statement's text, with its values written in. */
export function spellOut(statement: Statement, literals: Values): string {
  return typeof statement === 'string' ? statement : statement(literals);
}

/** Only a statement about one row always has the same shape, and so is worth preparing. */
export function aboutRows(count: number, literals: Values, statement: Statement): Statement {
  return count === 1 ? statement : spellOut(statement, literals);
}
