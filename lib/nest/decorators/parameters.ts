import {
  parseExpressionAt,
  type Expression,
  type Function as FunctionNode,
  type Pattern,
} from 'acorn';

/** Reads one value out of a call's arguments. */
export type Getter = (args: readonly unknown[]) => unknown;

export const property = (value: unknown, name: string | number): unknown =>
  (value as Record<string | number, unknown> | null | undefined)?.[name];

/** An element of a list, or of the arguments themselves. */
export function elementOf(list: Getter | undefined, index: number): Getter {
  return list ? (args) => property(list(args), index) : (args) => args[index];
}

/** A getter for each name that a method's parameter list binds. */
export function parameterGetters(method: object): Map<string, Getter> {
  const bound = new Map<string, Getter>();
  // `{ userId: id }` also answers to `userId`, the name that a minifier leaves alone.
  const aliases = new Map<string, Getter>();

  function bind(pattern: Pattern | null, get: Getter): void {
    if (pattern?.type === 'Identifier') bound.set(pattern.name, get);
    if (pattern?.type === 'ArrayPattern') bindList(pattern.elements, get);
    if (pattern?.type === 'AssignmentPattern') bind(pattern.left, withDefault(get, pattern.right));
    if (pattern?.type !== 'ObjectPattern') return;
    for (const member of pattern.properties) {
      if (member.type === 'RestElement') {
        bind(member.argument, get);
      } else if (!member.computed) {
        const { key, value } = member;
        const name = key.type === 'Identifier' ? key.name : String(literalValue(key));
        const getMember: Getter = (args) => property(get(args), name);
        const hasDefault = value.type === 'AssignmentPattern';
        aliases.set(name, hasDefault ? withDefault(getMember, value.right) : getMember);
        bind(value, getMember);
      }
    }
  }

  /** Without `list`, the patterns are the parameters themselves. */
  function bindList(patterns: readonly (Pattern | null)[], list?: Getter): void {
    patterns.forEach((pattern, index) => {
      if (pattern?.type !== 'RestElement') bind(pattern, elementOf(list, index));
      else
        bind(pattern.argument, (args) =>
          ((list ? list(args) : args) as unknown[] | undefined)?.slice(index),
        );
    });
  }

  bindList(parseFunction(Function.prototype.toString.call(method))?.params ?? []);
  return new Map([...aliases, ...bound]);
}

/** Stands for a default that only running the method would reveal. It makes no valid key. */
export const COMPUTED_DEFAULT: unknown = new Proxy({}, { get: () => COMPUTED_DEFAULT });

function withDefault(get: Getter, expression: Expression): Getter {
  const fallback = literalValue(expression);
  return (args) => {
    const value = get(args);
    return value === undefined ? fallback : value;
  };
}

function literalValue(expression: Expression): unknown {
  if (expression.type === 'Literal') return expression.value;
  // A coverage tool turns `'EUR'` into `(counter++, 'EUR')`.
  if (expression.type === 'SequenceExpression') return literalValue(expression.expressions.at(-1)!);
  const isEmptyObject = expression.type === 'ObjectExpression' && !expression.properties.length;
  return isEmptyObject ? {} : COMPUTED_DEFAULT;
}

/** A method's source is an expression only inside an object; a plain function's is one already. */
function parseFunction(source: string): FunctionNode | undefined {
  for (const wrapped of [`({${source}\n})`, `(${source}\n)`]) {
    try {
      const node = parseExpressionAt(wrapped, 0, {
        ecmaVersion: 'latest',
        checkPrivateFields: false,
        allowSuperOutsideMethod: true,
        allowImportExportEverywhere: true,
      });
      const method =
        node.type === 'ObjectExpression' ? property(node.properties[0], 'value') : node;
      return method as FunctionNode;
    } catch {
      continue;
    }
  }
  return undefined;
}
