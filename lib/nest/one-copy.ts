import { Module } from '@nestjs/common';

// The count is kept on Nest itself, because a test runner that loads this again reloads Nest too.
const COPIES = Symbol.for('nestjs-distributed-lock.copies');
const counter = Module as { [COPIES]?: number };
counter[COPIES] = (counter[COPIES] ?? 0) + 1;

/** Each copy has its own classes and its own async context, so they would fail in quiet ways. */
export function refuseSecondCopy(): void {
  if (counter[COPIES] === 1) return;
  throw new Error(
    `This process has loaded ${counter[COPIES]} copies of nestjs-distributed-lock, so currentLock(), ` +
      'instanceof and injection would fail. Find them with `npm ls nestjs-distributed-lock`, and ' +
      'make the package a peer dependency of your own libraries.',
  );
}
