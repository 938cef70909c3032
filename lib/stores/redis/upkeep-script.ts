/** The part of the queue script that inspects, lists and prunes. It uses that script's names. */
export const UPKEEP_SCRIPT = String.raw`
local MOST_SHOWN = 1000

-- Replies with the number of waiters, then owner, about, acquiredAt, expiresAt and token for each.
local function inspect(key)
  local id, record, tickets = redis.sha1hex(key), records[key], {}
  if record == QUEUED then
    close(id, key)
    for index, member in ipairs(range(id .. 'h', MOST_SHOWN)) do tickets[index] = load(ownerOf(member)) or {} end
  elseif record then
    tickets[1] = readRecord(record)
    if tickets[1].expiresAt <= now then records[key] = false end
  end
  local found = { record == QUEUED and size(id .. 'w') or 0 }
  for _, ticket in ipairs(tickets) do
    if ticket.value and ticket.expiresAt > now then
      found[#found + 1] = { ticket.owner, ticket.about, ticket.acquiredAt, ticket.expiresAt, ticket.token }
    end
  end
  local foreignOwner = not found[2] and call('GET', key)
  if foreignOwner and not (records[key] and isSharedValue(foreignOwner)) then
    local left = call('PTTL', key)
    found[2] = { foreignOwner, '', 0, left >= 0 and now + left or 0, 0 }
  end
  return found
end

-- Samples the hash for what crashed processes left behind, as Redis itself expires keys.
local function prune()
  for _ = 1, 8 do
    local sample, dead = call('HRANDFIELD', recordsKey, 24, 'WITHVALUES'), 0
    for index = 1, #sample, 2 do
      local key, record = sample[index], sample[index + 1]
      if records[key] ~= nil then
      elseif sub(key, 1, #TICKET_FIELD) == TICKET_FIELD then
        local ticket = cjson.decode(record)
        if ticket.expiresAt <= now and not isAdmitted(ticket.member) and load(ticket.owner) then
          dismiss(ticket.member)
          dead = dead + 1
        end
      elseif record == QUEUED then
        if not settle(redis.sha1hex(key)) then dead = dead + call('HDEL', recordsKey, key) end
      elseif (tonumber(match(record, '^(%d+) ')) or now) < now then
        dead = dead + call('HDEL', recordsKey, key)
      end
    end
    if dead < 6 then return end
  end
end

-- Replies with the next cursor, then the fields of one page that start with text.
local function list(_, cursor)
  local page = call('HSCAN', recordsKey, cursor, 'COUNT', 250)
  local found = { page[1] }
  for index = 1, #page[2], 2 do
    if sub(page[2][index], 1, #text) == text then found[#found + 1] = page[2][index] end
  end
  return found
end
`;
