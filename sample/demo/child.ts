// One instance as a process. It sends the demo its address, then its lock events.
import { storeFromUrl } from 'nestjs-distributed-lock/url';
import { startHere } from './instance.js';

const store = await storeFromUrl(process.env.LOCK_STORE_URL!);
const instance = await startHere(store, process.env.SHOP_DATA!);
process.on('disconnect', () => void instance.close());
process.send!(instance.url);
instance.events$.subscribe((event) => process.connected && process.send!(event));
