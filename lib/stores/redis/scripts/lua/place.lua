-- A ticket's place in the queue sorted set. Later releases must keep understanding it.
-- All scores are 0, and each member starts with its queue's id (the SHA-1 of the lock key) and a
-- letter. So a range of text is one of the queue's three lists:
--   w, arrival, owner             the waiting tickets, in order of arrival
--   h, expiresAt, limit, owner    the admitted tickets, in order of expiry
--   l, limit, owner               the admitted tickets again, in order of limit
local format, sub = string.format, string.sub

local place = { WAITING = 'w', ADMITTED = 'h', BY_LIMIT = 'l' }

local ID_END, LIST_AT = 40, 41
local EXPIRY_END = LIST_AT + 13
local LIMIT_DIGITS = 7
-- An arrival is as long as an expiry and a limit together, so the owner starts here in both lists.
local OWNER_AT = EXPIRY_END + LIMIT_DIGITS + 1

-- The arrival is a 16-digit fencing token, and a count of the arrivals that share that token.
function place.waiting(id, token, count, owner)
  return format('%sw%s%04d', id, token, count) .. owner
end

function place.admitted(id, ticket)
  return format('%sh%.0f%07d', id, ticket.expiresAt, ticket.limit) .. ticket.owner
end

-- The member that stands beside an admitted one in the list by limit.
function place.byLimit(member)
  return sub(member, 1, ID_END) .. place.BY_LIMIT .. sub(member, EXPIRY_END + 1)
end

function place.queueId(member) return sub(member, 1, ID_END) end
function place.isAdmitted(member) return sub(member, LIST_AT, LIST_AT) == place.ADMITTED end
function place.owner(member) return sub(member, OWNER_AT) end
function place.expiresAt(admitted) return tonumber(sub(admitted, LIST_AT + 1, EXPIRY_END)) end
function place.limit(admitted) return tonumber(sub(admitted, EXPIRY_END + 1, OWNER_AT - 1)) end
function place.limitInList(byLimit) return tonumber(sub(byLimit, LIST_AT + 1, LIST_AT + LIMIT_DIGITS)) end

return place
