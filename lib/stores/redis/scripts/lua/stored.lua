-- Reads what every script call starts from. All scripts for locks begin their arguments alike.
-- KEYS:  the slot's records hash, its queue sorted set, then one lock key for each operation.
--        An operation that has no key names the records hash again.
-- ARGV:  1. the epoch that the records hash must have, or "" if the client checks that elsewhere;
--        2. a token that the stored one must have reached, or 0;
--        3. a token that the next one must exceed.
-- The records hash has no TTL, so it outlives a lock key that is evicted.
local fields = redis.call('HMGET', KEYS[1], '\0rollCall', '\0token', (table.unpack or unpack)(KEYS, 3))
local token = tonumber(fields[2]) or 0

return {
  -- The script then does nothing, and replies {}.
  hasForgotten = ARGV[1] ~= '' and (fields[1] ~= ARGV[1] or token < tonumber(ARGV[2])),
  token = token,
  -- The record of the key KEYS[n] is fields[n], or false.
  fields = fields,
}
