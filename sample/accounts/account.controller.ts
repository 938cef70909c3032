import { BadRequestException, Body, Controller, Get, Param, Post } from '@nestjs/common';
import type { Outcome } from '../database.js';
import { TransferService, type Transfer } from './transfer.service.js';

@Controller()
export class AccountController {
  constructor(private readonly transfers: TransferService) {}

  @Get('accounts/:account')
  async show(@Param('account') account: string): Promise<{ balance: number }> {
    return { balance: await this.transfers.balance(account) };
  }

  @Post('transfers')
  async transfer(@Body() body: Partial<Transfer> = {}): Promise<{ outcome: Outcome }> {
    const { id, from, to, amount = 0 } = body;
    if (
      !isName(id) ||
      !isName(from) ||
      !isName(to) ||
      from === to ||
      !Number.isInteger(amount) ||
      amount <= 0
    ) {
      throw new BadRequestException(
        'Send an id, two different accounts as from and to, and a whole amount above 0',
      );
    }
    return { outcome: await this.transfers.transfer({ id, from, to, amount }) };
  }
}

const isName = (value: unknown): value is string =>
  typeof value === 'string' && /^[\w-]{1,64}$/.test(value);
