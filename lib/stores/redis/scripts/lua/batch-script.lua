-- Any operations on the keys of one slot, in order.
-- ARGV:  those of stored.lua, then for each run of like operations: their name, their terms as JSON
--        (or "" to keep the last ones), their number, and their owners.
-- Reply: see operations.lua.
local stored = require('stored')
local operations = require('operations')

if stored.hasForgotten then return {} end
local ARGV, serve = ARGV, operations.serve

local at, terms = 4, nil
while ARGV[at] do
  local name, count = ARGV[at], tonumber(ARGV[at + 2])
  if ARGV[at + 1] ~= '' then terms = cjson.decode(ARGV[at + 1]) end
  -- Exclusive keys that are wanted all or none are left free while one of them is held.
  if name == 'tryTogether' then name = terms.limit == 1 and operations.isAnyTaken(count) and 'withhold' or 'try' end
  for ownerAt = at + 3, at + 2 + count do serve(name, ARGV[ownerAt], terms) end
  at = at + 3 + count
end

return operations.finish()
