import 'reflect-metadata';
import { Logger } from '@nestjs/common';
import { afterAll, beforeEach } from 'vitest';
import { removeBundles } from '../../scripts/bundle.mjs';
import { logged } from './log.js';
import { cleanUp } from './processes.js';

const capture = (level) => (message) => logged.push(`${level}: ${message}`);
const logger = { log: capture('log'), warn: capture('warn'), error: capture('error') };

// For each test, because a testing module puts its own logger in place.
beforeEach(() => {
  logged.splice(0);
  Logger.overrideLogger(logger);
});
afterAll(removeBundles);
afterAll(cleanUp);
