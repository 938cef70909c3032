import { UPKEEP_SCRIPT } from './upkeep-script.js';

/** The limit that stands for "shared" in Redis. */
export const UNLIMITED = 9_999_999;

/**
 * The part of the batch script for all but a lone holder. It runs inside that script and
 * uses its names. Every step costs O(log n), however many hold or wait.
 */
export const QUEUE_SCRIPT = String.raw`
-- A ticket is a JSON field of the records hash. Its place is in the sorted set, where all scores
-- are 0 and each member starts with the SHA-1 of the key, so that a range of text is one list:
--   w, arrival, owner             waiting, in order of arrival
--   h, expiresAt, limit, owner    admitted, in order of expiry
--   l, limit, owner               the same tickets, in order of limit
-- An admitted ticket holds once its own claim has set the lock key, which it remembers as value.
local TICKET_FIELD = '\0ticket:'
local LONGEST_WAITING_LEASE, FOREIGN_POLL = 6000, 20
-- Work on other tickets is rationed, so that no call holds Redis for long.
local stepsLeft, inspected, arrivals = 64, 0, 0
-- By key: the id of a queue that may admit more, and the holder of one that admits nobody more.
local unsettled, blocked = {}, {}

local queueKey, match = KEYS[2], string.match

local function readRecord(record)
  local expiresAt, acquiredAt, fence, most, owner, about = match(record, '^(%d+) (%d+) (%d+) (%d+) (%S+) (.*)')
  return { expiresAt = tonumber(expiresAt), acquiredAt = tonumber(acquiredAt), token = fence,
    owner = owner, about = about, limit = tonumber(most), value = (most == '1' and '' or SHARED_VALUE) .. owner }
end

local function extend(key, duration)
  if call('PTTL', key) < duration then call('PEXPIRE', key, duration) end
end

local function range(list, most)
  return call('ZRANGEBYLEX', queueKey, '[' .. list, '(' .. list .. '~', 'LIMIT', '0', most or '1')
end
local function size(list) return call('ZLEXCOUNT', queueKey, '[' .. list, '(' .. list .. '~') end
local function expiryOf(member) return tonumber(sub(member, 42, 54)) end
local function ownerOf(member) return sub(member, 62) end

local function load(owner)
  local field = TICKET_FIELD .. owner
  local json = changes[field]
  if json == nil then json = call('HGET', recordsKey, field) end
  return json and cjson.decode(json)
end

local function isSharedValue(value) return type(value) == 'string' and sub(value, 1, #SHARED_VALUE) == SHARED_VALUE end
local function isAdmitted(member) return sub(member, 41, 41) == 'h' end
local function byLimit(member) return sub(member, 1, 40) .. 'l' .. sub(member, 55) end

local function admit(id, ticket)
  if ticket.member then call('ZREM', queueKey, ticket.member) end
  ticket.member = format('%sh%.0f%07d%s', id, ticket.expiresAt, ticket.limit, ticket.owner)
  call('ZADD', queueKey, '0', ticket.member, '0', byLimit(ticket.member))
  changes[TICKET_FIELD .. ticket.owner] = cjson.encode(ticket)
end

-- Without key, as when pruning, a shared lock key is left to its TTL.
local function dismiss(member, key)
  call('ZREM', queueKey, member, byLimit(member))
  changes[TICKET_FIELD .. ownerOf(member)] = false
  if key and isAdmitted(member) and sub(member, 55, 61) ~= '0000001' and not range(sub(member, 1, 41))[1] then
    if isSharedValue(try('GET', key)) then call('DEL', key) end
  end
end

local function nudge(owner)
  try('PUBLISH', match(recordsKey, '^%Z*') .. '\0wake:' .. sub(owner, 1, 12), owner)
end

-- Drops dead tickets and admits whoever the rule lets in. Returns the admitted member that expires
-- first, whether a newcomer with the given limit could follow, and whether work is left over.
local function settle(id, key, asker, newLimit)
  stepsLeft = math.max(stepsLeft, 2)
  local holder = range(id .. 'h')[1]
  while holder and expiryOf(holder) <= now do
    if stepsLeft == 0 then return holder, false, true end
    stepsLeft = stepsLeft - 1
    dismiss(holder, key)
    holder = range(id .. 'h')[1]
  end
  local ahead, smallest = 0, ${UNLIMITED}
  if holder then
    ahead = sub(holder, 55, 61) == '0000001' and 1 or size(id .. 'h')
    smallest = tonumber(ahead == 1 and sub(holder, 55, 61) or sub(range(id .. 'l')[1], 42, 48))
  end
  while ahead < smallest do
    local member = range(id .. 'w')[1]
    if not member then return holder, ahead < (newLimit or 0) end
    if stepsLeft == 0 then return holder or member, false, true end
    stepsLeft = stepsLeft - 1
    local ticket = load(ownerOf(member))
    if not ticket or ticket.expiresAt <= now then
      dismiss(member)
    elseif ahead < ticket.limit then
      admit(id, ticket)
      holder, ahead, smallest = holder or ticket.member, ahead + 1, math.min(smallest, ticket.limit)
      if ticket.owner ~= asker then nudge(ticket.owner) end
    else
      break
    end
  end
  return holder, false
end

-- Only the lock key can tell whether a client of another library holds it.
local function enter(id, key, ticket, mayQueue)
  local value = try('GET', key)
  if value and value ~= ticket.owner and not (limit > 1 and isSharedValue(value)) then
    if mayQueue and type(value) == 'string' then
      admit(id, ticket)
    else
      if ticket.member then dismiss(ticket.member) end
      unsettled[key], blocked[key] = id, nil
    end
    return type(value) == 'string' and { FOREIGN_POLL, '' } or value.err
  end
  ticket.value = value or (limit > 1 and SHARED_VALUE or '') .. ticket.owner
  if value then extend(key, lease) else call('SET', key, ticket.value, 'NX', 'PX', leaseText) end
  ticket.expiresAt, ticket.acquiredAt, ticket.token = now + lease, now, useToken()
  admit(id, ticket)
  return 1
end

local function claim(id, key, owner, mayQueue)
  local ticket, holder, hasRoom, unfinished = load(owner), blocked[key], false, false
  if not holder and not (ticket and isAdmitted(ticket.member) and ticket.expiresAt > now) then
    holder, hasRoom, unfinished = settle(id, key, owner, limit)
    ticket = ticket and load(owner)
  elseif not holder and limit > 1 then
    -- The ration may have run out before all who can follow this ticket were admitted.
    unsettled[key] = id
  end
  ticket = ticket or { owner = owner, limit = limit, about = text }
  local waitingLease = math.min(ttl, LONGEST_WAITING_LEASE)
  ticket.expiresAt = math.max(ticket.expiresAt or 0, now + waitingLease)
  if hasRoom or ticket.member and isAdmitted(ticket.member) then return enter(id, key, ticket, mayQueue) end
  if mayQueue then
    if not ticket.member then
      arrivals = arrivals + 1
      ticket.member = format('%sw%s%04d%s', id, useToken(), arrivals, owner)
      call('ZADD', queueKey, '0', ticket.member)
    end
    changes[TICKET_FIELD .. owner] = cjson.encode(ticket)
  end
  if unfinished then return { 1, '' } end
  if mayQueue then blocked[key] = holder end
  local blocker = load(ownerOf(holder))
  return { math.min(waitingLease / 3, expiryOf(holder) - now + 1), blocker and blocker.about or '' }
end

local function holds(key, ticket)
  return ticket and ticket.value and ticket.expiresAt > now and try('GET', key) == ticket.value
end

local function renew(id, key, owner, fence)
  local ticket = load(owner)
  if not holds(key, ticket) then return 0 end
  extend(key, ttl)
  useToken()
  ticket.expiresAt, ticket.token = math.max(ticket.expiresAt, now + ttl), fence or ticket.token
  admit(id, ticket)
  return 1
end

local function release(id, key, owner, keepFor)
  local ticket = load(owner)
  if ticket and sub(ticket.member, 1, 40) ~= id then ticket = nil end
  local held = holds(key, ticket)
  unsettled[key], blocked[key] = id, nil
  if held and keepFor then
    if ticket.limit == 1 then call('PEXPIRE', key, keepFor) else extend(key, keepFor) end
    ticket.expiresAt = now + keepFor
    admit(id, ticket)
    return 1
  end
  if held and ticket.limit == 1 or not held and try('GET', key) == owner then
    held = call('DEL', key)
  end
  if ticket then dismiss(ticket.member, key) end
  return held and 1 or ticket and ticket.value and -1 or 0
end

function serve(letter, key, record, argument)
  if letter == 'i' or letter == 'l' or letter == 'S' then ${UPKEEP_SCRIPT} end
  local id = redis.sha1hex(key)
  if letter == 'n' or letter == 'f' then return renew(id, key, argument, letter == 'f' and text) end
  if record ~= QUEUED then
    if record then admit(id, readRecord(record)) end
    changes[key] = QUEUED
  end
  if letter == 'c' or letter == 't' then return claim(id, key, argument, letter == 'c') end
  if letter ~= 'x' then return release(id, key, argument, letter == 'k' and ttl) end
  nudge(argument)
  return math.abs(release(id, key, argument))
end

function settleQueues()
  for key, id in pairs(unsettled) do
    local ok, holder = pcall(settle, id, key)
    if ok and not holder then changes[key] = false end
  end
end
`;
