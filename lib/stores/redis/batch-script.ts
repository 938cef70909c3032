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
local call, format, sub, match = redis.call, string.format, string.sub, string.match
local recordsKey, queueKey = KEYS[1], KEYS[2]
local program, restartedAt, seenToken, arguments = unpack(cjson.decode(ARGV[1]))
local TOKEN_FIELD, RESTART_FIELD, QUEUED = '\0token', '\0restartedAt', 'queued'

local time = redis.pcall('TIME')
if time.err then return redis.error_reply('NOPERM scripts need the TIME command: ' .. time.err) end
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

-- The hash has no TTL, so it outlives a lock key that a volatile-* policy evicts. It is read
-- once here and written once at the end.
local stored = call('HMGET', recordsKey, TOKEN_FIELD, RESTART_FIELD, unpack(KEYS, 3))
local records = {}
for index = 3, #KEYS do records[KEYS[index]] = stored[index] end

local lastToken = math.max(tonumber(stored[1]) or 0, seenToken)
local token = math.max(micros, lastToken + ${TOKENS_PER_GRANT})
local tokenText, tokenUsed = false, false
local knownRestart = tonumber(stored[2]) or 0
local trustedFrom = math.max(restartedAt, knownRestart)
local ttl, lease, limit, text, recordStart

local function useToken()
  tokenUsed, tokenText = true, tokenText or format('%.0f', token)
  return tokenText
end

-- A lone exclusive holder's record is "expiresAt acquiredAt token owner about".
local function readRecord(record)
  local expiresAt, acquiredAt, fence, owner, about = match(record, '^(%d+) (%d+) (%d+) (%S+) (.*)')
  return { expiresAt = tonumber(expiresAt), acquiredAt = tonumber(acquiredAt), token = fence,
    owner = owner, about = about, limit = 1, value = owner }
end

local function extend(key, duration)
  if call('PTTL', key) < duration then call('PEXPIRE', key, duration) end
end

-- Any second ticket, and any that is not exclusive, moves a key into the queue.
local loadedQueue
local function queue()
  loadedQueue = loadedQueue or (function() ${QUEUE_SCRIPT} end)()
  return loadedQueue
end

local function claim(key, owner, mayQueue)
  -- A restart may have forgotten a holder, who has until the end of its lease to find out.
  if now < trustedFrom + ttl then return { trustedFrom + ttl - now, '', 1 } end
  if not records[key] and limit == 1 and call('SET', key, owner, 'NX', 'PX', lease) then
    recordStart = recordStart or format('%.0f %.0f %s ', now + lease, now, useToken())
    records[key] = recordStart .. owner .. ' ' .. text
    return 1
  end
  return queue().claim(key, owner, mayQueue)
end

local function renew(key, owner, fence)
  local record = records[key]
  if record == QUEUED then return queue().renew(key, owner, fence) end
  if not record or redis.pcall('GET', key) ~= owner then return 0 end
  -- Times have 13 digits and tokens 16, so their text sorts as their values do.
  local expiresAt = format('%.0f', now + ttl)
  if expiresAt > sub(record, 1, 13) then
    call('PEXPIRE', key, ttl)
    record = expiresAt .. sub(record, 14)
  end
  records[key] = fence and sub(record, 1, 28) .. fence .. sub(record, 45) or record
  -- WAIT confirms only a connection that has written.
  useToken()
  return 1
end

local function release(key, owner, keepFor)
  local record = records[key]
  if record == QUEUED then return queue().release(key, owner, keepFor) end
  local held = redis.pcall('GET', key) == owner
  if held and keepFor then
    call('PEXPIRE', key, keepFor)
    records[key] = record and format('%.0f', now + keepFor) .. sub(record, 14)
  elseif held then
    call('DEL', key)
    records[key] = false
  elseif record and readRecord(record).owner == owner then
    records[key] = false
    return -1
  end
  return held and 1 or 0
end

local function other(letter, key, argument)
  if letter == 'f' then
    local answer = renew(key, argument, text)
    token, tokenText, tokenUsed = math.max(token, tonumber(text)), false, true
    return answer
  elseif letter == 'x' then
    local answer = release(key, argument)
    queue().nudge(argument)
    return math.abs(answer)
  elseif letter == 'i' then
    return queue().inspect(key)
  end
  local page = call('HSCAN', recordsKey, argument, 'COUNT', 250)
  local found = { page[1] }
  for index = 1, #page[2], 2 do
    if sub(page[2][index], 1, #text) == text then found[#found + 1] = page[2][index] end
  end
  return found
end

local reply, count = { 0 }, 1
for at = 1, #program do
  local letter, argument = sub(program, at, at), arguments[at]
  if letter == 'T' then
    ttl, lease, limit, text = match(argument, '^(%d+) (%d+) (%d+) (.*)')
    ttl, lease, limit, recordStart = tonumber(ttl), tonumber(lease), tonumber(limit), nil
  elseif letter == 'S' then
    pcall(queue().prune)
  else
    count = count + 1
    -- One bad key must not fail the others.
    local key, ok, answer = KEYS[count + 1]
    if letter == 'c' or letter == 't' then ok, answer = pcall(claim, key, argument, letter == 'c')
    elseif letter == 'r' or letter == 'k' then ok, answer = pcall(release, key, argument, letter == 'k' and ttl)
    elseif letter == 'n' then ok, answer = pcall(renew, key, argument)
    else ok, answer = pcall(other, letter, key, argument) end
    reply[count] = ok and answer or type(answer) == 'table' and answer.err or tostring(answer)
  end
end

local writes, deletions = {}, {}
for index = 3, #KEYS do
  local key = KEYS[index]
  local record = records[key]
  if record == stored[index] then
  elseif record then writes[#writes + 1] = key; writes[#writes + 1] = record
  else deletions[#deletions + 1] = key end
end
if tokenUsed then writes[#writes + 1] = TOKEN_FIELD; writes[#writes + 1] = useToken() end
if restartedAt > knownRestart then writes[#writes + 1] = RESTART_FIELD; writes[#writes + 1] = restartedAt end
if deletions[1] then call('HDEL', recordsKey, unpack(deletions)) end
if writes[1] then call('HSET', recordsKey, unpack(writes)) end
reply[1] = token
return reply
`;
