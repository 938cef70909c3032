import fc from 'fast-check';
import { expect, test } from 'vitest';
import { LOCK_NAMES, readOptions } from '../../lib/contract/read-options.js';

const read = (name, value) => readOptions({ [name]: value }, LOCK_NAMES, 'here')[name];

test.for([
  ['ttl', 500, 500],
  ['ttl', '500ms', 500],
  ['ttl', '30s', 30_000],
  ['ttl', '2 min', 120_000],
  ['ttl', '30000', 30_000],
  ['ttl', ' 30 Seconds\n', 30_000],
  ['ttl', '1.5H', 5_400_000],
  ['ttl', 100.2, 101],
  ['wait', '0', 0],
  ['wait', 'Infinity', Infinity],
  ['permits', ' 3 ', 3],
  ['fair', 'TRUE', true],
  ['shared', 'false', false],
])('%s: %j is %j', ([name, typed, clean]) => {
  expect(read(name, typed)).toBe(clean);
});

test.for([
  ...[-1, NaN, '', ' ', 'soon', '1,5s', '1m30s', '30_000', null, true, [500], 2 ** 31, '25d'].map(
    (typed) => ['wait', typed],
  ),
  ['ttl', 0],
  ['ttl', 30],
  ['ttl', Infinity],
  ['holdAtLeast', Infinity],
  ['permits', 0],
  ['permits', 1.5],
  ['permits', 1_000_001],
  ['fair', 'no'],
  ['fair', 1],
])('%s: %j is an error that names the option', ([name, typed]) => {
  expect(() => read(name, typed)).toThrow(`here: ${name as string} must be`);
});

test('any value is either a delay that a timer can hold or an error that names the option', () => {
  const typed = fc.stringMatching(/^ ?-?[0-9.]{0,12} ?(ms|s|MIN|h|d|y)?$/);
  const property = fc.property(fc.oneof(fc.anything(), typed), (value) => {
    fc.pre(value !== undefined);
    let ttl;
    try {
      ttl = read('ttl', value);
    } catch (error) {
      return (error as Error).message.startsWith('here: ttl must be');
    }
    return Number.isInteger(ttl) && ttl >= 50 && ttl < 2 ** 31;
  });
  expect(fc.check(property, { seed: 1, numRuns: 3000 }).counterexample).toBeNull();
});
