-- One claim for an exclusive lock. The key is mostly free, and then nothing more is loaded.
-- ARGV:  those of stored.lua, then the operation's name, the owner, the ttl and the about.
-- Reply: see operations.lua.
local stored = require('stored')
local clock = require('clock')
local record = require('record')

if stored.hasForgotten then return {} end
local key, name, owner, ttl, about = KEYS[3], ARGV[4], ARGV[5], ARGV[6], ARGV[7]

local outcome = not stored.fields[3] and redis.pcall('SET', key, owner, 'NX', 'PX', ttl)
if outcome and not outcome.err then
  local token = string.format('%.0f', clock.token)
  local head = record.head(clock.now + ttl, clock.now, token, 1)
  redis.call('HSET', KEYS[1], '\0token', token, key, record.encode(head, owner, about))
  return clock.token == clock.micros and clock.token or { clock.token, clock.micros, 1 }
end

-- A group of one key is a plain try.
if name == 'tryTogether' then name = 'try' end
return require('operations').serveOnly(name, owner, { ttl = ttl, lease = ttl, limit = 1, about = about })
