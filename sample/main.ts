// One instance of the shop, to try with curl.
import { Logger } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { storeFromUrl } from 'nestjs-distributed-lock/url';
import { ShopModule } from './shop.module.js';

const { LOCK_STORE_URL, REDIS_URL, PORT = '3000', SHOP_DATA = 'build/shop.jsonl' } = process.env;
const store = await storeFromUrl(LOCK_STORE_URL || REDIS_URL || 'memory://');
const app = await NestFactory.create(ShopModule.on(store, SHOP_DATA));
await app.enableShutdownHooks().listen(PORT, '127.0.0.1');

Logger.log(`${store.name} keeps the locks; set LOCK_STORE_URL for another store`, 'Shop');
Logger.log(`Try: curl -X POST ${await app.getUrl()}/coupons/alice`, 'Shop');
