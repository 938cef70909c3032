import { Module, type DynamicModule } from '@nestjs/common';
import { ScheduleModule } from '@nestjs/schedule';
import { DistributedLockModule, type LockStore } from 'nestjs-distributed-lock';
import { AccountController } from './accounts/account.controller.js';
import { TransferService } from './accounts/transfer.service.js';
import { CartController } from './carts/cart.controller.js';
import { CartService } from './carts/cart.service.js';
import { CouponController } from './coupons/coupon.controller.js';
import { CouponService } from './coupons/coupon.service.js';
import { Database } from './database.js';
import { ReportController } from './reports/report.controller.js';
import { StockCountJob } from './reports/stock-count.job.js';
import { SeatController } from './seats/seat.controller.js';
import { SeatService } from './seats/seat.service.js';

@Module({
  imports: [ScheduleModule.forRoot()],
  controllers: [
    CouponController,
    AccountController,
    ReportController,
    SeatController,
    CartController,
  ],
  providers: [CouponService, TransferService, StockCountJob, SeatService, CartService],
})
export class ShopModule {
  static on(store: LockStore, dataFile: string): DynamicModule {
    return {
      module: ShopModule,
      imports: [DistributedLockModule.forRoot({ store, prefix: 'shop:lock:' })],
      providers: [{ provide: Database, useValue: new Database(dataFile) }],
    };
  }
}
