-- What operators ask for, and the pruning of what crashed processes left behind.
local batch = require('batch')
local holder = require('holder')
local place = require('place')
local queue = require('queue')
local queuedTickets = require('queued-tickets')
local record = require('record')

local call = redis.call
local recordsKey, now = KEYS[1], batch.now

-- After a failover, a holder's lease may end this much later than the new primary knows.
local UNSEEN_RENEWALS = 60000
local MOST_SHOWN = 1000
local PAGE_SIZE = '250'
local PRUNING = { rounds = 8, sample = '24', deadToGoOn = 6 }

local operations = {}
local inspected = 0

-- Returns the key's admitted tickets, and whether it has any ticket that is alive.
local function admittedTickets(key, id)
  local text = batch.record(key)
  if text ~= record.QUEUED then
    local ticket = text and record.decode(text)
    return { ticket or nil }, ticket and ticket.expiresAt > now
  end
  local tickets, hasTickets = {}, queue.advance(id, key)
  for index, member in ipairs(queue.first(id .. place.ADMITTED, tostring(MOST_SHOWN))) do
    tickets[index] = queue.load(place.owner(member)) or {}
  end
  inspected = inspected + #tickets
  return tickets, hasTickets
end

-- Answers the number of waiters, then { owner, about, acquiredAt, expiresAt, token } for each
-- holder. It answers 0 if this call has read its share of tickets, and must then be sent again.
function operations.inspect(key)
  local id, isQueued = redis.sha1hex(key), batch.record(key) == record.QUEUED
  if isQueued and inspected >= MOST_SHOWN then return 0 end
  if isQueued then queue.writeEvenIfFull() end
  local tickets, hasTickets = admittedTickets(key, id)
  if batch.record(key) and not hasTickets then batch.changes[key] = false end

  local found = { isQueued and queue.size(id .. place.WAITING) or 0 }
  for _, ticket in ipairs(tickets) do
    if ticket.value and ticket.expiresAt > now then
      found[#found + 1] = { ticket.owner, ticket.about, ticket.acquiredAt, ticket.expiresAt, ticket.token }
    end
  end
  local foreignOwner = not found[2] and call('GET', key)
  if foreignOwner and not (hasTickets and queue.isSharedValue(foreignOwner)) then
    local remaining = call('PTTL', key)
    found[2] = { foreignOwner, '', 0, remaining >= 0 and now + remaining or 0, 0 }
  end
  return found
end

-- Terms: cursor, keyPrefix. Answers the next cursor, then the field and the record of each key on
-- one page that has the prefix, and a queue or a lone holder that is alive.
function operations.list(_, _, terms)
  local page = call('HSCAN', recordsKey, terms.cursor, 'COUNT', PAGE_SIZE)
  local found, count, fields, prefix = { page[1] }, 1, page[2], terms.keyPrefix
  -- A lone record starts with its expiry, and the word for a queue sorts after every time.
  local nowText = string.format('%.0f', now)
  for index = 1, #fields, 2 do
    local field, text = fields[index], fields[index + 1]
    if text > nowText and string.sub(field, 1, #prefix) == prefix then
      found[count + 1], found[count + 2], count = field, text, count + 2
    end
  end
  return found
end

-- Tells every instance that a hold has been broken, so that no recovery brings it back.
local function publishEnd(key, ticket, channel)
  local ended = { serial = 0, key = key, lastsFor = ticket.expiresAt - now + UNSEEN_RENEWALS }
  redis.pcall('PUBLISH', channel, cjson.encode({ facts = { ['ended:' .. ticket.owner] = ended } }))
end

-- Terms: the roster's channel. Answers 1 if the owner held the key, and otherwise 0.
function operations.forceRelease(key, owner, terms)
  local ticket = holder.ticket(key, owner)
  -- A ticket that only waits keeps its place.
  if ticket and not (ticket.value and ticket.expiresAt > now) then return 0 end
  if ticket then publishEnd(key, ticket, terms.channel) end
  queue.nudge(owner)
  return queuedTickets.release(key, owner) == 0 and 0 or 1
end

-- Fails as a claim would on a full Redis.
function operations.ping()
  call('HSET', recordsKey, '\0token', batch.token())
  return 1
end

-- Returns true if only an operation that names the lock key can tidy it.
local function pruneField(field, value)
  local ticket = queue.ticketIn(field, value)
  if ticket then
    if ticket.expiresAt <= now and not place.isAdmitted(ticket.member) then queue.dismiss(ticket.member) end
  elseif value == record.QUEUED then
    local id = redis.sha1hex(field)
    -- The lock key of several holders lasts for the longest lease that any had, so it outlives the last.
    local first = queue.first(id .. place.ADMITTED)[1]
    if first and place.limit(first) > 1 and place.expiresAt(first) <= now then return true end
    queue.writeEvenIfFull()
    if not queue.advance(id) then batch.changes[field] = false end
  else
    local lone = record.decode(value)
    if lone and lone.expiresAt < now then batch.changes[field] = false end
  end
end

-- Samples the hash for dead tickets, as Redis itself expires keys. Answers how many it removed,
-- and then the keys that need a visit.
function operations.prune()
  local removed, answer, isNamed = 0, { 0 }, {}
  for _ = 1, PRUNING.rounds do
    local sample, removedBefore = call('HRANDFIELD', recordsKey, PRUNING.sample, 'WITHVALUES'), removed
    for index = 1, #sample, 2 do
      local field = sample[index]
      if batch.changes[field] == nil and not isNamed[field] then
        if pruneField(field, sample[index + 1]) then answer[#answer + 1], isNamed[field] = field, true end
        if batch.changes[field] == false then removed = removed + 1 end
      end
    end
    if removed - removedBefore < PRUNING.deadToGoOn then break end
  end
  answer[1] = removed
  return answer
end

return operations
