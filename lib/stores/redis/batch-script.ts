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
local call, try, format, sub, KEYS = redis.call, redis.pcall, string.format, string.sub, KEYS
local recordsKey = KEYS[1]
local program, restartedAt, seenToken, arguments = unpack(cjson.decode(ARGV[1]))
local TOKEN_FIELD, RESTART_FIELD, QUEUED, SHARED_VALUE = '\0token', '\0restartedAt', 'queued', '\0shared:'

local time = try('TIME')
if time.err then return redis.error_reply('NOPERM scripts need the TIME command: ' .. time.err) end
local micros = time[1] * 1000000 + time[2]
local now = (micros - micros % 1000) / 1000

-- The hash has no TTL, so it outlives a lock key that a volatile-* policy evicts. Changes to its
-- fields, where false deletes, are written together at the end.
local stored, changes = call('HMGET', recordsKey, TOKEN_FIELD, RESTART_FIELD, unpack(KEYS, 3)), {}

local token = math.max(micros, math.max(stored[1] or 0, seenToken) + ${TOKENS_PER_GRANT})
-- Set once a grant or renewal needs the token saved. WAIT confirms only a connection that wrote.
local tokenText
local function useToken()
  tokenText = tokenText or format('%.0f', token)
  return tokenText
end
local trustedFrom = (stored[2] or 0) + 0
if restartedAt > trustedFrom then trustedFrom, changes[RESTART_FIELD] = restartedAt, restartedAt end
local ttl, lease, limit, text, ttlText, leaseText, recordStart, renewedUntil, serve, settleQueues

-- This loop serves a key with only one ticket. Its record is "expiresAt acquiredAt token limit
-- owner about", where times have 13 digits and tokens 16. Anything else goes to the queue.
local reply, count = { 0 }, 1
for at = 1, #program do
  local letter, argument, key, answer = sub(program, at, at), arguments[at], KEYS[count + 2], nil
  local record = changes[key]
  if record == nil then record = stored[count + 2] end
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
      recordStart = recordStart or format('%.0f %.0f %s %d ', now + lease, now, useToken(), limit)
      changes[key], answer = recordStart .. argument .. ' ' .. text, 1
    end
  elseif record and record ~= QUEUED and (letter == 'r' or letter == 'n' or letter == 'f') then
    local value = try('GET', key)
    if value ~= argument and value ~= SHARED_VALUE .. argument then
    elseif letter == 'r' then
      changes[key], answer = false, call('DEL', key)
    else
      useToken()
      renewedUntil = renewedUntil or format('%.0f', now + ttl)
      if renewedUntil > record then
        call('PEXPIRE', key, ttlText)
        record = renewedUntil .. sub(record, 14)
      end
      if letter == 'f' then record = sub(record, 1, 28) .. text .. sub(record, 45) end
      changes[key], answer = record, 1
    end
  end
  if answer == nil then
    -- Defining the queue's functions costs as much as a lock does, so it waits until now.
    if not serve then ${QUEUE_SCRIPT} end
    -- One bad key must not fail the others.
    local ok, outcome = pcall(serve, letter, key, record, argument)
    answer = letter ~= 'S' and (ok and outcome or type(outcome) == 'table' and outcome.err or tostring(outcome))
  end
  if letter == 'f' and text + 0 > token then token, tokenText = text + 0, text end
  if answer then count, reply[count + 1] = count + 1, answer end
end
if serve then settleQueues() end

changes[TOKEN_FIELD] = tokenText
local writes, deletions, written, deleted = {}, {}, 0, 0
for field, value in pairs(changes) do
  if value then writes[written + 1], writes[written + 2], written = field, value, written + 2
  else deletions[deleted + 1], deleted = field, deleted + 1 end
end
if deleted > 0 then call('HDEL', recordsKey, unpack(deletions)) end
if written > 0 then call('HSET', recordsKey, unpack(writes)) end
reply[1] = token
return reply
`;
