import { Body, Controller, Post } from '@nestjs/common';
import { LockDeadlockError } from 'nestjs-distributed-lock';
import { CartService } from './cart.service.js';

const MOST_ATTEMPTS = 3;

@Controller('carts')
export class CartController {
  constructor(private readonly carts: CartService) {}

  /** A transaction that gives up in a deadlock has changed nothing, so it is simply run again. */
  @Post()
  async checkOut(@Body('items') items: string[]): Promise<{ attempts: number }> {
    for (let attempts = 1; ; attempts++) {
      try {
        await this.carts.checkOut(items);
        return { attempts };
      } catch (error) {
        if (!(error instanceof LockDeadlockError) || attempts === MOST_ATTEMPTS) throw error;
      }
    }
  }
}
