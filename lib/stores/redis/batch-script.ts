import { TOKENS_PER_GRANT } from '../../contract/index.js';
import { QUEUE_SCRIPT } from './queue-script.js';

/** docs/redis.md describes what this stores. Later releases must keep understanding it. */
export const BATCH_SCRIPT = String.raw`
-- Runs a batch of lock operations for one server or Cluster slot.
-- KEYS: the records hash, the queue sorted set, then one lock key for each operation.
-- ARGV: a JSON array of the program, when the server restarted (or 0), the greatest token the
--       client has seen, and a list with one argument for each letter of the program.
-- Letters: T sets the terms, "ttl lease limit text", for the operations after it. S prunes.
--   These take an owner: c claim, t try, n renew, f renew and set the fencing token to text,
--   r release, k release but keep for ttl, x force a release. i inspects. l lists from a cursor.
-- Reply: the fencing token, then for each operation a number, a list, or an error's text.
local call, try, format, sub = redis.call, redis.pcall, string.format, string.sub
local recordsKey = KEYS[1]
local program, restartedAt, seenToken, arguments = unpack(cjson.decode(ARGV[1]))
local TOKEN_FIELD, RESTART_FIELD, QUEUED, SHARED_VALUE = '\0token', '\0restartedAt', 'queued', '\0shared:'

local time = try('TIME')
if time.err then return redis.error_reply('NOPERM scripts need the TIME command: ' .. time.err) end
local micros = time[1] * 1000000 + time[2]
local now = (micros - micros % 1000) / 1000

-- The hash has no TTL, so it outlives a lock key that a volatile-* policy evicts. It is read
-- once here and written once at the end.
local stored = call('HMGET', recordsKey, TOKEN_FIELD, RESTART_FIELD, unpack(KEYS, 3))
local records = {}
for index = 3, #KEYS do records[KEYS[index]] = stored[index] end

local token = math.max(micros, math.max(tonumber(stored[1]) or 0, seenToken) + ${TOKENS_PER_GRANT})
-- Set once a grant or renewal needs the token saved. WAIT confirms only a connection that wrote.
local tokenText
local knownRestart = tonumber(stored[2]) or 0
local trustedFrom = math.max(restartedAt, knownRestart)
local ttl, lease, limit, text, ttlText, leaseText, recordStart, renewedUntil, queue

-- This loop serves a key with only one ticket. Its record is "expiresAt acquiredAt token limit
-- owner about", where times have 13 digits and tokens 16. Anything else goes to the queue.
local reply, count = { 0 }, 1
for at = 1, #program do
  local letter, argument, key, answer = sub(program, at, at), arguments[at], KEYS[count + 2], nil
  local record = key and records[key]
  if letter == 'T' then
    ttlText, leaseText, limit, text = string.match(argument, '^(%d+) (%d+) (%d+) (.*)')
    ttl, lease, limit, recordStart, renewedUntil = ttlText + 0, leaseText + 0, limit + 0, nil, nil
    answer = false
  elseif letter == 'c' or letter == 't' then
    if now < trustedFrom + ttl then
      -- A restart may have forgotten a holder, who has until the end of its lease to find out.
      answer = { trustedFrom + ttl - now, '', 1 }
    elseif not record and (try('SET', key, limit == 1 and argument or SHARED_VALUE .. argument,
        'NX', 'PX', leaseText) or {}).ok then
      tokenText = tokenText or format('%.0f', token)
      recordStart = recordStart or format('%.0f %.0f %s %d ', now + lease, now, tokenText, limit)
      records[key], answer = recordStart .. argument .. ' ' .. text, 1
    end
  elseif record and record ~= QUEUED and (letter == 'r' or letter == 'n' or letter == 'f')
      and try('GET', key) == (sub(record, 46, 47) == '1 ' and argument or SHARED_VALUE .. argument) then
    answer = 1
    if letter == 'r' then
      call('DEL', key)
      record = false
    else
      tokenText, renewedUntil = tokenText or format('%.0f', token), renewedUntil or format('%.0f', now + ttl)
      if renewedUntil > sub(record, 1, 13) then
        call('PEXPIRE', key, ttlText)
        record = renewedUntil .. sub(record, 14)
      end
      if letter == 'f' then record = sub(record, 1, 28) .. text .. sub(record, 45) end
    end
    records[key] = record
  end
  if answer == nil then
    -- Defining the queue's functions costs as much as a lock does, so it waits until now.
    queue = queue or (function() ${QUEUE_SCRIPT} end)()
    -- One bad key must not fail the others.
    local ok, outcome = pcall(queue[letter], key, argument)
    answer = letter ~= 'S' and (ok and outcome or type(outcome) == 'table' and outcome.err or tostring(outcome))
  end
  if letter == 'f' and text + 0 > token then token, tokenText = text + 0, text end
  if answer then count, reply[count + 1] = count + 1, answer end
end

local writes, deletions = {}, {}
for index = 3, #KEYS do
  local key = KEYS[index]
  local record = records[key]
  if record == stored[index] then
  elseif record then writes[#writes + 1] = key; writes[#writes + 1] = record
  else deletions[#deletions + 1] = key end
end
if tokenText then writes[#writes + 1] = TOKEN_FIELD; writes[#writes + 1] = tokenText end
if restartedAt > knownRestart then writes[#writes + 1] = RESTART_FIELD; writes[#writes + 1] = restartedAt end
if deletions[1] then call('HDEL', recordsKey, unpack(deletions)) end
if writes[1] then call('HSET', recordsKey, unpack(writes)) end
reply[1] = token
return reply
`;
