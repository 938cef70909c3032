-- A ticket's own operations on a key that has a queue, or that needs one now.
-- Their terms and answers are those in lone-tickets.lua.
local batch = require('batch')
local place = require('place')
local queue = require('queue')
local record = require('record')

local call, try = redis.call, redis.pcall
local now = batch.now

local LONGEST_WAITING_LEASE = 6000
-- A client of another library wakes nobody when it releases.
local FOREIGN_POLL = 20
local ASK_AGAIN_AT_ONCE = { 1, '' }

local operations = {}
local arrivals = 0

-- Makes an admitted ticket hold. Only the lock key can tell whether another library has it.
local function enter(id, key, ticket, terms, mayQueue)
  local value = try('GET', key)
  if value and value ~= ticket.owner and not (ticket.limit > 1 and queue.isSharedValue(value)) then
    local isForeignLock = type(value) == 'string'
    if mayQueue and isForeignLock then
      queue.admit(id, ticket)
    else
      if ticket.member then queue.dismiss(ticket.member) end
      queue.advanceLater(id, key)
    end
    return isForeignLock and { FOREIGN_POLL, '' } or value.err
  end
  ticket.value = value or (ticket.limit > 1 and record.SHARED or '') .. ticket.owner
  if value then
    queue.extendKey(key, terms.lease)
  else
    call('SET', key, ticket.value, 'NX', 'PX', terms.lease)
  end
  ticket.expiresAt, ticket.acquiredAt, ticket.token = now + terms.lease, now, batch.token()
  queue.admit(id, ticket)
  return 1
end

local function keepWaiting(id, ticket)
  if not ticket.member then
    arrivals = arrivals + 1
    ticket.member = place.waiting(id, batch.token(), arrivals, ticket.owner)
    call('ZADD', KEYS[2], '0', ticket.member)
  end
  queue.save(ticket)
end

-- After a recovery, restated holders may have taken the room that a ticket was admitted to.
local function isCrowdedOut(id, ticket)
  return not ticket.value and queue.size(id .. place.ADMITTED) > queue.smallestLimit(id)
end

-- Answers 1 if granted, or else { milliseconds until the next claim, the blocker's about }.
local function claim(key, owner, terms, mayQueue)
  local id = queue.open(key)
  local ticket, holder = queue.load(owner), queue.blockers[key]
  local wasAdmitted = ticket and place.isAdmitted(ticket.member) and ticket.expiresAt > now
  local hasRoom, isUnfinished = false, false
  if wasAdmitted and ticket.limit > 1 then
    -- The ration may have run out before all who can follow this ticket were admitted.
    queue.advanceLater(id, key)
    if isCrowdedOut(id, ticket) then
      queue.dismiss(ticket.member)
      return ASK_AGAIN_AT_ONCE
    end
  elseif not wasAdmitted and not holder then
    holder, hasRoom, isUnfinished = queue.advance(id, key, owner, terms.limit)
    ticket = ticket and queue.load(owner)
  end

  ticket = ticket or { owner = owner, limit = terms.limit }
  -- Another caller in the instance may have taken the ticket over.
  ticket.about = terms.about
  local waitingLease = math.min(tonumber(terms.ttl), LONGEST_WAITING_LEASE)
  ticket.expiresAt = math.max(ticket.expiresAt or 0, now + waitingLease)
  -- Even a miss writes, so that WAIT shows whether the replicas have the hold that is in its way.
  batch.token()
  if hasRoom or ticket.member and place.isAdmitted(ticket.member) then
    return enter(id, key, ticket, terms, mayQueue)
  end

  if mayQueue then keepWaiting(id, ticket) end
  if isUnfinished then return ASK_AGAIN_AT_ONCE end
  if mayQueue then queue.blockers[key] = holder end
  local blocker = queue.load(place.owner(holder))
  local retryIn = math.min(math.floor(waitingLease / 3), place.expiresAt(holder) - now + 1)
  return { retryIn, blocker and blocker.about or '' }
end

function operations.claim(key, owner, terms) return claim(key, owner, terms, true) end
function operations.try(key, owner, terms) return claim(key, owner, terms, false) end
operations.withhold = operations.try

-- Answers 1, or 0 if the ticket does not hold.
function operations.renew(key, owner, terms)
  local ticket = require('holder').find(key, owner)
  if not ticket then return 0 end
  queue.writeEvenIfFull()
  queue.extendKey(key, terms.ttl)
  batch.token(terms.token and tonumber(terms.token))
  ticket.expiresAt, ticket.token = math.max(ticket.expiresAt, now + terms.ttl), terms.token or ticket.token
  require('holder').save(key, ticket)
  return 1
end

operations.adoptToken = operations.renew

local function ticketOf(id, owner)
  local ticket = queue.load(owner)
  return ticket and place.queueId(ticket.member) == id and ticket
end

-- Answers 1 if the ticket held, -1 if it had held and its lease is over, and otherwise 0.
function operations.release(key, owner)
  queue.writeEvenIfFull()
  local id = queue.open(key)
  local ticket = ticketOf(id, owner)
  local held = queue.holds(key, ticket)
  queue.advanceLater(id, key)
  -- The second case is a lock of another library, which an operator breaks.
  if held and ticket.limit == 1 or not held and try('GET', key) == owner then
    call('DEL', key)
    held = true
  end
  if ticket then queue.dismiss(ticket.member, key) end
  return held and 1 or ticket and ticket.value and -1 or 0
end

-- Releases, but a hold ends only after `terms.ttl`. Answers as release does.
function operations.keep(key, owner, terms)
  queue.writeEvenIfFull()
  local id = queue.open(key)
  local ticket = ticketOf(id, owner)
  if not queue.holds(key, ticket) then return operations.release(key, owner) end
  if ticket.limit == 1 then call('PEXPIRE', key, terms.ttl) else queue.extendKey(key, terms.ttl) end
  ticket.expiresAt = now + terms.ttl
  queue.admit(id, ticket)
  queue.advanceLater(id, key)
  return 1
end

return operations
