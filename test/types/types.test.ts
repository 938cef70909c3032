import { readdirSync, readFileSync } from 'node:fs';
import ts from 'typescript';
import { expect, test } from 'vitest';
import { compile } from '../support/compiler.js';

const CASES = 'test/types/decorator.ts';
const ENTRY_POINTS = readdirSync('lib')
  .filter((file) => file.endsWith('.ts'))
  .map((file) => `lib/${file}`);
const { program, errorsIn } = compile([CASES, ...ENTRY_POINTS]);

test('the compiler accepts right uses and refuses wrong ones', () => {
  const expected = readFileSync(CASES, 'utf8')
    .split('\n')
    .flatMap((text, line) => text.match(/TS\d+$/)?.map((code) => ({ line, code })) ?? []);
  expect(errorsIn(CASES)).toMatchObject(expected);
});

test('every public name has a doc comment and is in the API reference', () => {
  const checker = program.getTypeChecker();
  const reference = readFileSync('docs/api.md', 'utf8');
  const exported = ENTRY_POINTS.flatMap((file) =>
    checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(file)!)!),
  );
  const lacksComment = (symbol) =>
    (symbol.flags & ts.SymbolFlags.Alias
      ? checker.getAliasedSymbol(symbol)
      : symbol
    ).getDocumentationComment(checker).length === 0;
  expect(exported.length).toBeGreaterThan(40);
  expect(exported.filter(lacksComment).map(({ name }) => name)).toEqual([]);
  expect(
    exported.map(({ name }) => name).filter((name) => !new RegExp(`\\b${name}\\b`).test(reference)),
  ).toEqual([]);
});
