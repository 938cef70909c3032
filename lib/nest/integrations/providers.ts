import { isProxy } from 'node:util/types';
import type { ModulesContainer } from '@nestjs/core';

/** Proxies are passed over, because some throw when they are looked at outside a request. */
export function providerInstances(modules: ModulesContainer): object[] {
  const wrappers = [...modules.values()].flatMap(({ providers, controllers }) => [
    ...providers.values(),
    ...controllers.values(),
  ]);
  // Nest keeps a hollow stand-in for what it makes for each request.
  const made = wrappers.filter(
    (wrapper) => wrapper.isDependencyTreeStatic() && !wrapper.isTransient,
  );
  return [...new Set(made.map(({ instance }) => instance as unknown))].filter(
    (instance): instance is object =>
      typeof instance === 'object' && instance !== null && !isProxy(instance),
  );
}

/** Finds another library's objects by a member that they have, so that it need not be imported. */
export function providersWith<T>(modules: ModulesContainer, member: keyof T & string): T[] {
  return providerInstances(modules).filter((instance) => member in instance) as T[];
}
