-- The facts of a roster: a hash of JSON by name, and a sorted set that indexes them.
-- A stored fact has serial, expiresAt, version and body, which is JSON that only instances read. An
-- active instance's also has stampedAt, and that of an ended hold has isFinal.
-- All scores are 0, and each member is a letter, 13 digits and the fact's name:
--   v  its version        e  its expiry        s  its stamp        f  its serial, if it is final
local call = redis.call
local factsKey, indexKey = KEYS[2], KEYS[3]

local NAME_AT = 15
local MOST_FINAL, MOST_EXPIRED_AT_ONCE, PAGE_SIZE = 2000, 100, 500

local facts = {}

local function place(letter, number) return string.format('%s%013.0f', letter, number) end

local function eachMember(name, fact, use)
  use(place('v', fact.version) .. name)
  use(place('e', fact.expiresAt) .. name)
  if fact.stampedAt then use(place('s', fact.stampedAt) .. name) end
  if fact.isFinal then use(place('f', fact.serial) .. name) end
end

-- The names in one index whose numbers are at least `from` and less than `to`, in order.
local function namesIn(letter, from, to, most)
  local ending = to and place(letter, to) or letter .. '~'
  local found = call('ZRANGEBYLEX', indexKey, '[' .. place(letter, from), '(' .. ending, 'LIMIT', '0', tostring(most))
  for index, member in ipairs(found) do found[index] = string.sub(member, NAME_AT) end
  return found
end

function facts.load(name)
  local json = call('HGET', factsKey, name)
  return json and cjson.decode(json)
end

-- Replaces or removes a fact, and returns the old one.
function facts.save(name, fact)
  local old = facts.load(name)
  if old then eachMember(name, old, function(member) call('ZREM', indexKey, member) end) end
  if fact then
    eachMember(name, fact, function(member) call('ZADD', indexKey, '0', member) end)
    call('HSET', factsKey, name, cjson.encode(fact))
  else
    call('HDEL', factsKey, name)
  end
  return old
end

-- A fact as instances read it.
function facts.encode(name, fact, now)
  return string.format('[%s,%.14g,%.0f,%s]', cjson.encode(name), fact.serial, fact.expiresAt - now, fact.body)
end

function facts.stampedBefore(time) return namesIn('s', 0, time, PAGE_SIZE) end

-- Returns a page of what has changed after a version, and the last version on it if there is more.
function facts.since(version, now)
  local names, page, last = namesIn('v', version + 1, nil, PAGE_SIZE), {}, nil
  for _, name in ipairs(names) do
    local fact = facts.load(name)
    last = fact and fact.version or last
    if fact and fact.expiresAt > now then page[#page + 1] = facts.encode(name, fact, now) end
  end
  return page, #names == PAGE_SIZE and last or nil
end

-- Removes facts that have expired, and the oldest final ones. Returns the latest version of those.
function facts.prune(now)
  for _, name in ipairs(namesIn('e', 0, now, MOST_EXPIRED_AT_ONCE)) do facts.save(name, nil) end
  local excess, dropped = call('ZLEXCOUNT', indexKey, '[f', '(f~') - MOST_FINAL, 0
  for _, name in ipairs(excess > 0 and namesIn('f', 0, nil, excess) or {}) do
    local old = facts.save(name, nil)
    dropped = math.max(dropped, old and old.version or 0)
  end
  return dropped
end

return facts
