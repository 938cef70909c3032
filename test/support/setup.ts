import 'reflect-metadata';
import { Logger } from '@nestjs/common';
import { afterAll, beforeEach } from 'vitest';
import { logged } from './log.js';
import { cleanUp } from './processes.js';

const capture = (level) => (message) => logged.push(`${level}: ${message}`);
Logger.overrideLogger({ log: capture('log'), warn: capture('warn'), error: capture('error') });

beforeEach(() => void logged.splice(0));
afterAll(cleanUp);
