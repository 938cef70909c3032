-- What an instance does in a recovery: put back the holds that the server has forgotten, and find
-- the tickets that it has brought back from the past, or that a dead process has left.
local batch = require('batch')
local holder = require('holder')
local place = require('place')
local queue = require('queue')
local record = require('record')

local call = redis.call
local now = batch.now

local MISSING, FOUND, RESTORED = 0, 1, 2
local MOST_RIVALS, PAGE_SIZE, INSTANCE_ID_LENGTH = '1000', '250', 12

local operations = {}

-- A hand-over keeps the token, so the time tells its two owners apart.
local function isLater(rival, ticket)
  if not rival.value or rival.expiresAt <= now then return false end
  if rival.token == ticket.token then return rival.acquiredAt > ticket.acquiredAt end
  return tonumber(rival.token) > tonumber(ticket.token)
end

-- Returns the admitted tickets that cannot hold beside this one. Permits are not counted: every
-- restated holder had one, and the stale ones are swept out by their own instances.
local function rivalsOf(id, ticket)
  local rivals = {}
  if ticket.limit > 1 and queue.smallestLimit(id) > 1 then return rivals end
  for _, member in ipairs(queue.first(id .. place.ADMITTED, MOST_RIVALS)) do
    rivals[#rivals + 1] = queue.load(place.owner(member)) or { member = member }
  end
  return rivals
end

-- Makes way for the ticket, unless a later holder or a client of another library has the key.
local function makeWay(key, ticket)
  local value, text = redis.pcall('GET', key), batch.record(key)
  local isOurs = not value or value == ticket.owner or queue.isSharedValue(value)
  if not text then
    -- If the records hash was evicted, the sorted set may still have this key's places.
    local leftOver = isOurs and queue.first(redis.sha1hex(key), MOST_RIVALS) or {}
    for _, member in ipairs(leftOver) do call('ZREM', KEYS[2], member) end
    return isOurs
  end
  local rivals = rivalsOf(queue.open(key), ticket)
  for _, rival in ipairs(rivals) do
    if rival.owner ~= ticket.owner and isLater(rival, ticket) then return false end
    if rival.value == value then isOurs = true end
  end
  if not isOurs then return false end
  for _, rival in ipairs(rivals) do queue.dismiss(rival.member) end
  local own = queue.load(ticket.owner)
  if own then queue.dismiss(own.member) end
  return true
end

local function setLockKey(key, ticket, lastsFor)
  local value = ticket.limit > 1 and batch.record(key) and call('GET', key)
  if queue.isSharedValue(value) then
    ticket.value = value
    queue.extendKey(key, lastsFor)
  else
    ticket.value = (ticket.limit > 1 and record.SHARED or '') .. ticket.owner
    call('SET', key, ticket.value, 'PX', lastsFor)
  end
end

-- Answers FOUND if the owner holds the key, and otherwise MISSING.
function operations.verify(key, owner)
  return holder.find(key, owner) and FOUND or MISSING
end

-- Terms: lastsFor, limit, about, token, acquiredAt. Answers FOUND, RESTORED, or MISSING if refused.
function operations.restate(key, owner, terms)
  queue.writeEvenIfFull()
  local expiresAt = now + terms.lastsFor
  local found = holder.find(key, owner)
  if found then
    -- A snapshot has the lease as it was before the latest renewals.
    found.expiresAt = math.max(found.expiresAt, expiresAt)
    queue.extendKey(key, terms.lastsFor)
    holder.save(key, found)
    return FOUND
  end
  local ticket = {
    owner = owner,
    limit = terms.limit,
    about = terms.about,
    token = terms.token,
    acquiredAt = terms.acquiredAt,
    expiresAt = expiresAt,
  }
  if not makeWay(key, ticket) then return MISSING end
  setLockKey(key, ticket, terms.lastsFor)
  holder.save(key, ticket)
  batch.token(tonumber(terms.token))
  return RESTORED
end

-- Describes a ticket as { key, owner }, and a holder with { lastsFor, limit, about, token, acquiredAt } too.
local function describe(key, ticket)
  if not ticket.value then return { key, ticket.owner } end
  return { key, ticket.owner, ticket.expiresAt - now, ticket.limit, ticket.about, ticket.token, ticket.acquiredAt }
end

-- Reads one page of the records hash. Terms: cursor, and instances, a set of ids.
-- Answers the next cursor, then those instances' tickets. It goes by the keys' own fields, because
-- a scan could miss a holder's ticket field that appears behind its cursor.
function operations.findTickets(_, _, terms)
  local page = call('HSCAN', KEYS[1], terms.cursor, 'COUNT', PAGE_SIZE)
  local found, fields = { page[1] }, page[2]
  local function isTheirs(owner) return terms.instances[string.sub(owner, 1, INSTANCE_ID_LENGTH)] end
  local function add(key, ticket)
    if ticket and isTheirs(ticket.owner) and ticket.expiresAt > now then found[#found + 1] = describe(key, ticket) end
  end
  local function addQueued(key, list, most)
    for _, member in ipairs(queue.first(redis.sha1hex(key) .. list, most)) do
      if isTheirs(place.owner(member)) then add(key, queue.load(place.owner(member))) end
    end
  end
  for index = 1, #fields, 2 do
    local key, text = fields[index], fields[index + 1]
    if text == record.QUEUED then
      addQueued(key, place.ADMITTED, '-1')
      -- Waiters further back run out before they are in anyone's way.
      addQueued(key, place.WAITING, MOST_RIVALS)
    else
      add(key, record.decode(text))
    end
  end
  return found
end

return operations
