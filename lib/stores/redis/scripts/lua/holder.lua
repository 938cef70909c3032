-- One view of a key's holder, whether it is a lone holder's record or a ticket in the queue.
local batch = require('batch')
local place = require('place')
local queue = require('queue')
local record = require('record')

local holder = {}

-- Returns the owner's ticket on this key, in any state.
function holder.ticket(key, owner)
  local text = batch.record(key)
  if text == record.QUEUED then
    local ticket = queue.load(owner)
    return ticket and place.queueId(ticket.member) == redis.sha1hex(key) and ticket
  end
  local ticket = text and record.decode(text)
  return ticket and ticket.owner == owner and ticket
end

-- Returns the owner's ticket if it holds the key.
function holder.find(key, owner)
  local ticket = holder.ticket(key, owner)
  return queue.holds(key, ticket) and ticket
end

-- Stores a ticket that holds, in the form that its key has.
function holder.save(key, ticket)
  if batch.record(key) == record.QUEUED then return queue.admit(redis.sha1hex(key), ticket) end
  local head = record.head(ticket.expiresAt, ticket.acquiredAt, ticket.token, ticket.limit)
  batch.changes[key] = record.encode(head, ticket.owner, ticket.about)
end

return holder
