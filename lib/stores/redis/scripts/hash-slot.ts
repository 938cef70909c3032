export const SLOT_COUNT = 16384;

const CRC16 = Uint16Array.from({ length: 256 }, (_, byte) => {
  let crc = byte << 8;
  for (let bit = 0; bit < 8; bit++) crc = (crc << 1) ^ (crc & 0x8000 ? 0x1021 : 0);
  return crc;
});

/** A key's Cluster slot. The package that ioredis uses gets keys such as `a{}}` wrong. */
export function slotOf(key: string): number {
  const open = key.indexOf('{');
  const close = open < 0 ? -1 : key.indexOf('}', open);
  const hashed = close > open + 1 ? key.slice(open + 1, close) : key;
  // One character for each byte. ASCII is that already, and a Buffer costs more than the sum.
  const isAscii = Buffer.byteLength(hashed) === hashed.length;
  const bytes = isAscii ? hashed : Buffer.from(hashed).toString('latin1');
  let crc = 0;
  for (let index = 0; index < bytes.length; index++) {
    crc = ((crc << 8) & 0xffff) ^ CRC16[(crc >> 8) ^ bytes.charCodeAt(index)]!;
  }
  return crc % SLOT_COUNT;
}
