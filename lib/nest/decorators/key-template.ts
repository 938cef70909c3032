import { LockKeyError, quote } from '../../contract/index.js';
import { keyText, kindOf } from '../../core/calls/keys.js';
import { COMPUTED_DEFAULT, elementOf, property, type Getter } from './parameters.js';

/** Builds a call's key or keys. */
export type KeyBuilder = (instance: object, args: readonly unknown[]) => unknown;

type TextBuilder = (instance: object, args: readonly unknown[]) => string;

const REMEDY = 'use a position such as <0>, which survives minifiers, or a key function';

/** Compiles a template once, when the class is defined. `where` names the method in an error. */
export function compileTemplate(
  template: unknown,
  parameters: ReadonlyMap<string, Getter>,
  where: string,
): TextBuilder {
  if (typeof template !== 'string' || template.trim() === '') {
    throw new TypeError(`${where}: the key must be a template, a list of templates or a function`);
  }
  const refuse = (problem: string): never => {
    const names = [...parameters.keys()].join(', ') || 'none';
    throw new TypeError(
      `${where}: ${quote(template)} ${problem}. Parameters: ${names}. Fix it, or ${REMEDY}.`,
    );
  };

  const literal = (text: string): string => {
    if (/[<>]/.test(text)) refuse('has an unmatched < or >');
    // Braces are text, for Redis Cluster, but around a parameter they are another library's syntax.
    for (const [typed, dollar, path = ''] of text.matchAll(/(\$?)\{\s*([\w$.]+)\s*\}/g)) {
      if (dollar || parameters.has(path.split('.')[0]!))
        refuse(`has ${typed} where <${path}> belongs`);
    }
    return text;
  };

  const placeholder = (name: string): TextBuilder => {
    const [root = '', ...path] = name.split('.').map((step) => step.trim());
    const isPath = [root, ...path].every((step) => /^[\p{ID_Continue}$]+$/u.test(step));
    if (!isPath || (root === 'this' && path.length === 0)) refuse(`has a malformed <${name}>`);
    const get: Getter | undefined = /^\d+$/.test(root)
      ? elementOf(undefined, Number(root))
      : parameters.get(root);
    if (!get && root !== 'this') refuse(`names <${root}>, which is not a parameter`);
    return (instance, args) => {
      const value = path.reduce(property, get ? get(args) : instance);
      const text = keyText(value);
      if (text !== undefined) return text;
      const kind =
        value === COMPUTED_DEFAULT ? 'left to a default that is not a literal' : kindOf(value);
      throw new LockKeyError(template, `<${name}> is ${kind} in ${where}`);
    };
  };

  const parts = template
    .split(/<([^<>]*)>/)
    .map((part, index) => (index % 2 ? placeholder(part) : literal(part)))
    .filter((part) => part !== '');
  return (instance, args) => {
    let key = '';
    for (const part of parts) key += typeof part === 'string' ? part : part(instance, args);
    return key;
  };
}
