-- One release. Mostly nobody waits, and then nothing more is loaded.
-- ARGV:  those of stored.lua, then the owner.
-- Reply: see operations.lua.
local stored = require('stored')

if stored.hasForgotten then return {} end
local key, owner = KEYS[3], ARGV[4]

if stored.fields[3] ~= 'queued' and redis.pcall('GET', key) == owner then
  redis.call('DEL', key)
  redis.call('HDEL', KEYS[1], key)
  return 0
end

return require('operations').serveOnly('release', owner)
