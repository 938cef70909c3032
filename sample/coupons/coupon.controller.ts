import { Controller, Param, Post } from '@nestjs/common';
import { CouponService, type Coupon } from './coupon.service.js';

@Controller('coupons')
export class CouponController {
  constructor(private readonly coupons: CouponService) {}

  @Post(':userId')
  claim(@Param('userId') userId: string): Promise<Coupon> {
    return this.coupons.claim(userId);
  }

  @Post(':userId/without-lock')
  claimWithoutLock(@Param('userId') userId: string): Promise<Coupon> {
    return this.coupons.claimWithoutLock(userId);
  }
}
