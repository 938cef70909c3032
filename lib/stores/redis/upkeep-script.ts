/** The part of the queue script that inspects, lists and prunes. It uses that script's names. */
export const UPKEEP_SCRIPT = String.raw`
local MOST_SHOWN = 1000

-- Replies with the number of waiters, then owner, about, acquiredAt, expiresAt and token for each.
-- Replies with 0 if this call has read its share of tickets.
local function inspect()
  local id, tickets, hasTickets = redis.sha1hex(key), {}, false
  if record == QUEUED then
    if inspected >= MOST_SHOWN then return 0 end
    hasTickets = settle(id, key)
    for index, member in ipairs(range(id .. 'h', MOST_SHOWN)) do tickets[index] = load(ownerOf(member)) or {} end
    inspected = inspected + #tickets
  elseif record then
    tickets[1] = readRecord(record)
    hasTickets = tickets[1].expiresAt > now
  end
  if record and not hasTickets then changes[key], unsettled[key] = false, nil end
  local found = { record == QUEUED and size(id .. 'w') or 0 }
  for _, ticket in ipairs(tickets) do
    if ticket.value and ticket.expiresAt > now then
      found[#found + 1] = { ticket.owner, ticket.about, ticket.acquiredAt, ticket.expiresAt, ticket.token }
    end
  end
  local foreignOwner = not found[2] and call('GET', key)
  if foreignOwner and not (hasTickets and isSharedValue(foreignOwner)) then
    local remaining = call('PTTL', key)
    found[2] = { foreignOwner, '', 0, remaining >= 0 and now + remaining or 0, 0 }
  end
  return found
end

-- Samples the hash for what crashed processes left behind, as Redis itself expires keys.
local function prune()
  for _ = 1, 8 do
    local sample, dead = call('HRANDFIELD', recordsKey, 24, 'WITHVALUES'), 0
    for index = 1, #sample, 2 do
      local field, value = sample[index], sample[index + 1]
      if changes[field] == nil then
        if sub(field, 1, #TICKET_FIELD) == TICKET_FIELD then
          local ticket = cjson.decode(value)
          if ticket.expiresAt <= now and not isAdmitted(ticket.member) then dismiss(ticket.member) end
        elseif value == QUEUED then
          if not settle(redis.sha1hex(field)) then changes[field] = false end
        elseif (tonumber(match(value, '^(%d+) ')) or now) < now then
          changes[field] = false
        end
        if changes[field] == false then dead = dead + 1 end
      end
    end
    if dead < 6 then return end
  end
end

-- Replies with the next cursor, then the fields of one page that start with text.
local function list(cursor)
  local page = call('HSCAN', recordsKey, cursor, 'COUNT', 250)
  local found = { page[1] }
  for index = 1, #page[2], 2 do
    if sub(page[2][index], 1, #text) == text then found[#found + 1] = page[2][index] end
  end
  return found
end

return (letter == 'i' and inspect or letter == 'l' and list or prune)(argument)
`;
