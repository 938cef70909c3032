-- A ticket's own operations on a key that has no queue. Each is given the key's record, and returns
-- its answer, or nothing if queued-tickets.lua must serve it.
-- A claim's terms are ttl, lease (the first one, which holdAtLeast may lengthen), limit and about.
-- Answers: 1 for a grant, a renewal or a release. For a miss, { milliseconds until the next claim,
-- the blocker's about }.
local batch = require('batch')
local record = require('record')

local call, try = redis.call, redis.pcall
local changes, now = batch.changes, batch.now

local operations = {}

local function holds(key, owner, text)
  if not text or text == record.QUEUED then return false end
  local value = try('GET', key)
  return value == owner or value == record.SHARED .. owner
end

function operations.claim(key, owner, terms, text)
  if text then return nil end
  local outcome = try('SET', key, terms.limit == 1 and owner or record.SHARED .. owner, 'NX', 'PX', terms.lease)
  if not outcome or outcome.err then return outcome and outcome.err end
  terms.head = terms.head or record.head(now + terms.lease, now, batch.token(), terms.limit)
  changes[key] = record.encode(terms.head, owner, terms.about)
  return 1
end

function operations.try(key, owner, terms, text)
  local answer = operations.claim(key, owner, terms, text)
  local held = not answer and text and record.decode(text)
  if not held or held.limit > 1 or held.owner == owner or held.expiresAt <= now then return answer end
  -- Even a miss writes, so that WAIT shows whether replicas have the hold that is in its way.
  batch.token()
  return { held.expiresAt - now, held.about }
end

-- A try that leaves a free key alone, and answers { 0 } for it.
function operations.withhold(key, owner, terms, text)
  if text then return operations.try(key, owner, terms, text) end
  return { 0 }
end

function operations.renew(key, owner, terms, text)
  if not holds(key, owner, text) then return nil end
  terms.renewedUntil = terms.renewedUntil or string.format('%.0f', now + terms.ttl)
  local extended = record.extend(text, terms.renewedUntil)
  -- A full Redis lets a script use memory only once it has run a write that needs none.
  if extended then call('PEXPIRE', key, terms.ttl) else call('HDEL', KEYS[1], '') end
  changes[key] = extended or text
  -- The token is saved for a renewal too, because WAIT confirms only a connection that wrote.
  batch.token()
  return 1
end

-- Renews, and sets the hold's token to `terms.token`, which Redlock's servers have agreed on.
function operations.adoptToken(key, owner, terms, text)
  if not operations.renew(key, owner, terms, text) then return nil end
  local held = record.decode(changes[key])
  changes[key] = record.encode(record.head(held.expiresAt, held.acquiredAt, terms.token, held.limit), owner, held.about)
  batch.token(tonumber(terms.token))
  return 1
end

function operations.release(key, owner, _, text)
  if not holds(key, owner, text) then return nil end
  changes[key] = false
  return call('DEL', key)
end

return operations
