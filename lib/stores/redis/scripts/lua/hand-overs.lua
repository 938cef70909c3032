-- Passes an exclusive hold from one owner to another, with no moment in which the key is free.
-- Terms: from (the present owner), ttl, about.
-- Answer: { the hold's fencing token, when it was handed over, how long the last hold had left },
-- or 0 if `from` does not hold.
local batch = require('batch')
local holder = require('holder')
local queue = require('queue')

local now = batch.now
local operations = {}

local function handOver(key, owner, terms, ticket)
  queue.writeEvenIfFull()
  if ticket.member then queue.dismiss(ticket.member) end
  redis.call('SET', key, owner, 'PX', terms.ttl)
  holder.save(key, {
    owner = owner,
    value = owner,
    limit = 1,
    about = terms.about,
    token = ticket.token,
    acquiredAt = now,
    expiresAt = now + terms.ttl,
  })
  queue.blockers[key] = nil
  batch.token()
  return { ticket.token, now, ticket.expiresAt - now }
end

-- A repeat changes nothing, but it writes, so that WAIT confirms the first attempt too.
function operations.detach(key, keeper, terms)
  local kept = holder.find(key, keeper)
  if kept then
    queue.writeEvenIfFull()
    batch.token()
    return { kept.token, kept.acquiredAt, 0 }
  end
  local ticket = holder.find(key, terms.from)
  return ticket and ticket.limit == 1 and handOver(key, keeper, terms, ticket) or 0
end

-- A repeat hands the hold from the winner to itself, which renews it.
function operations.resume(key, owner, terms)
  local ticket = holder.find(key, owner) or holder.find(key, terms.from)
  if not ticket or ticket.limit ~= 1 then return 0 end
  return handOver(key, owner, terms, ticket)
end

return operations
