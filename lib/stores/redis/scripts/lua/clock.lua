-- The server's time, and the fencing token for the grants of this script call.
local stored = require('stored')

local TOKENS_PER_GRANT = 16

local time = redis.pcall('TIME')
if time.err then error('NOPERM scripts need the TIME command: ' .. time.err, 0) end
local micros = time[1] * 1000000 + time[2]

return {
  micros = micros,
  now = math.floor(micros / 1000),
  token = math.max(micros, stored.token + TOKENS_PER_GRANT, ARGV[3] + TOKENS_PER_GRANT),
}
