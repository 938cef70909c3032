-- What the operations of one script call share: the time, one fencing token, and their changes to
-- the records hash, which are written together.
local clock = require('clock')

local changes = {}
local token, tokenText = clock.token, nil

local batch = {
  now = clock.now,
  -- By field of the hash, its new value, or false to delete it.
  changes = changes,
  -- By key, the record that an operation found.
  recordsRead = {},
}

-- Returns this call's fencing token as 16 digits, and has it saved.
function batch.token(atLeast)
  if atLeast and atLeast > token then token, tokenText = atLeast, nil end
  tokenText = tokenText or string.format('%.0f', token)
  return tokenText
end

-- A key's record as this call has left it, or false.
function batch.record(key)
  if changes[key] == nil then return batch.recordsRead[key] end
  return changes[key]
end

-- Returns the token, or 0 if no operation needed one.
function batch.save()
  local unpack = table.unpack or unpack
  local writes, written, deletions, deleted = { '\0token', tokenText }, tokenText and 2 or 0, {}, 0
  for field, value in pairs(changes) do
    if value then
      writes[written + 1], writes[written + 2], written = field, value, written + 2
    else
      deletions[deleted + 1], deleted = field, deleted + 1
    end
  end
  if deleted > 0 then redis.call('HDEL', KEYS[1], unpack(deletions)) end
  if written > 0 then redis.call('HSET', KEYS[1], unpack(writes, 1, written)) end
  return tokenText and token or 0
end

return batch
