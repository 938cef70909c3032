-- The queues of a slot, and the rule that admits tickets. Each step costs O(log n).
-- A queued ticket is a JSON field of the records hash: owner, limit, about, expiresAt, and its
-- member in the sorted set. An admitted ticket holds once its own claim has set the lock key. It
-- then also has acquiredAt, token, and that key's value.
local batch = require('batch')
local place = require('place')
local record = require('record')

local call, try, sub = redis.call, redis.pcall, string.sub
local recordsKey, queueKey = KEYS[1], KEYS[2]
local changes, now = batch.changes, batch.now

local TICKET_FIELD = '\0ticket:'
local INSTANCE_ID_LENGTH = 12

local queue = {
  -- The limit that stands for "shared".
  UNLIMITED = 9999999,
  -- By key, the holder of a queue that is known to admit nobody more in this call.
  blockers = {},
}

-- Work on other tickets is rationed, so that no call holds Redis for long.
local stepsLeft = 64
-- By key, the id of a queue that may admit more before this call ends.
local departures = {}
local mayWriteWhenFull = false

-- A full Redis lets a script use memory only once it has run a write that needs none. Every
-- operation but a claim starts with this, so that only new claims fail.
function queue.writeEvenIfFull()
  if not mayWriteWhenFull then call('HDEL', recordsKey, '') end
  mayWriteWhenFull = true
end

function queue.load(owner)
  local json = changes[TICKET_FIELD .. owner]
  if json == nil then json = call('HGET', recordsKey, TICKET_FIELD .. owner) end
  return json and cjson.decode(json)
end

function queue.save(ticket)
  changes[TICKET_FIELD .. ticket.owner] = cjson.encode(ticket)
end

-- Returns the ticket that a field of the records hash holds, if it is such a field.
function queue.ticketIn(field, value)
  return sub(field, 1, #TICKET_FIELD) == TICKET_FIELD and cjson.decode(value)
end

-- The first members of a list, which is a queue's id and one of the letters in place.lua.
function queue.first(list, most)
  return call('ZRANGEBYLEX', queueKey, '[' .. list, '(' .. list .. '~', 'LIMIT', '0', most or '1')
end

function queue.size(list)
  return call('ZLEXCOUNT', queueKey, '[' .. list, '(' .. list .. '~')
end

function queue.smallestLimit(id)
  local member = queue.first(id .. place.BY_LIMIT)[1]
  return member and place.limitInList(member) or queue.UNLIMITED
end

function queue.isSharedValue(value)
  return type(value) == 'string' and sub(value, 1, #record.SHARED) == record.SHARED
end

-- A record that has not expired is the proof. If Redis has evicted the lock key, it is put back.
function queue.holds(key, ticket)
  if not ticket or not ticket.value or ticket.expiresAt <= now then return false end
  local value = try('GET', key)
  -- After an eviction, a newer one of several holders may have set it.
  if value then return value == ticket.value or ticket.limit > 1 and queue.isSharedValue(value) end
  queue.writeEvenIfFull()
  call('SET', key, ticket.value, 'PX', string.format('%.0f', ticket.expiresAt - now))
  return true
end

-- Makes the lock key last for at least `duration`, which is text.
function queue.extendKey(key, duration)
  if call('PTTL', key) < tonumber(duration) then call('PEXPIRE', key, duration) end
end

-- Tells the owner's instance that this ticket should ask again.
function queue.nudge(owner)
  local prefixAndNul = sub(recordsKey, 1, (string.find(recordsKey, '\0', 1, true)))
  try('PUBLISH', prefixAndNul .. 'wake:' .. sub(owner, 1, INSTANCE_ID_LENGTH), owner)
end

-- Moves a ticket into the admitted lists, or to its new place there.
function queue.admit(id, ticket)
  if ticket.member then call('ZREM', queueKey, ticket.member) end
  ticket.member = place.admitted(id, ticket)
  call('ZADD', queueKey, '0', ticket.member, '0', place.byLimit(ticket.member))
  queue.save(ticket)
end

-- Removes a ticket. The last of several holders takes the lock key along, if `key` is given.
function queue.dismiss(member, key)
  call('ZREM', queueKey, member, place.byLimit(member))
  changes[TICKET_FIELD .. place.owner(member)] = false
  if not key or not place.isAdmitted(member) or place.limit(member) == 1 then return end
  local hasHolders = queue.first(place.queueId(member) .. place.ADMITTED)[1]
  if not hasHolders and queue.isSharedValue(try('GET', key)) then call('DEL', key) end
end

-- Returns the id of a key's queue, after moving its lone holder there if it has one.
function queue.open(key)
  local id, text = redis.sha1hex(key), batch.record(key)
  if text == record.QUEUED then return id end
  if text then queue.admit(id, record.decode(text)) end
  batch.changes[key] = record.QUEUED
  return id
end

-- Drops dead tickets, and admits and nudges whoever the rule lets in. `asker` needs no nudge.
-- Returns the admitted member that expires first, whether a newcomer with the limit `newLimit`
-- could be admitted too, and whether the ration ran out before the work was done.
function queue.advance(id, key, asker, newLimit)
  stepsLeft = math.max(stepsLeft, 2)
  local admitted = id .. place.ADMITTED
  local holder = queue.first(admitted)[1]
  while holder and place.expiresAt(holder) <= now do
    if stepsLeft == 0 then return holder, false, true end
    stepsLeft = stepsLeft - 1
    queue.dismiss(holder, key)
    holder = queue.first(admitted)[1]
  end

  local ahead, smallest = 0, queue.UNLIMITED
  if holder then
    smallest = place.limit(holder)
    ahead = smallest == 1 and 1 or queue.size(admitted)
    if ahead > 1 then smallest = queue.smallestLimit(id) end
  end
  while ahead < smallest do
    local member = queue.first(id .. place.WAITING)[1]
    if not member then return holder, ahead < (newLimit or 0), false end
    if stepsLeft == 0 then return holder or member, false, true end
    stepsLeft = stepsLeft - 1
    local ticket = queue.load(place.owner(member))
    if not ticket or ticket.expiresAt <= now then
      queue.dismiss(member)
    elseif ahead < ticket.limit then
      queue.admit(id, ticket)
      holder, ahead, smallest = holder or ticket.member, ahead + 1, math.min(smallest, ticket.limit)
      if ticket.owner ~= asker then queue.nudge(ticket.owner) end
    else
      break
    end
  end
  return holder, false, false
end

-- Has the key's queue advanced when this call ends, once for all who left it.
function queue.advanceLater(id, key)
  departures[key], queue.blockers[key] = id, nil
end

function queue.admitAfterDepartures()
  for key, id in pairs(departures) do
    -- An inspection may have found the queue empty, and a lone holder may have come since.
    if batch.record(key) == record.QUEUED then
      local ok, holder = pcall(queue.advance, id, key)
      if ok and not holder then batch.changes[key] = false end
    end
  end
end

return queue
