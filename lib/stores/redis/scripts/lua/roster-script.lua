-- Reads and changes one primary's roster. It only stores: primary/recovery makes every decision.
-- KEYS:  the records hash of the primary's home slot, the roster's hash, and its index.
-- ARGV:  a RosterRequest as JSON, the roster's channel, the home slot. In the request, a fact is
--        { name, serial, lastsFor, its body as JSON, whether it is stamped, whether it is final }.
-- Reply: a RosterReply without its token and facts as JSON, the stored fencing token, and the facts.
local facts = require('facts')

local call, try = redis.call, redis.pcall

local TOKEN_FIELD, EPOCH_FIELD, HEADER_FIELD = '\0token', '\0rollCall', 'header'
local STALE_AFTER, SHOW_WATCH_EVERY, TIME_TO_STRIKE = 5000, 1500, 5000

local recordsKey, rosterKey, indexKey, request = KEYS[1], KEYS[2], KEYS[3], cjson.decode(ARGV[1])

local time = try('TIME')
if time.err then return redis.error_reply('NOPERM scripts need the TIME command: ' .. time.err) end
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local stored = call('HMGET', recordsKey, TOKEN_FIELD, EPOCH_FIELD)
local token = tonumber(stored[1]) or 0
local isReadable, header = pcall(cjson.decode, call('HGET', rosterKey, HEADER_FIELD))
if not isReadable or type(header) ~= 'table' or header.epoch ~= stored[2] then header = nil end

local reply, news, changes, isWriting = { serverTime = now, isDone = false }, nil, {}, false

-- A full Redis lets a script use memory only once it has run a write that needs none.
local function beginWriting()
  if not isWriting then call('HDEL', recordsKey, '') end
  isWriting = true
end

-- The clock may have been stepped either way.
local function isOlderThan(age, at) return math.abs(now - (at or 0)) >= age end

-- Only once for each connection, because a proxy may name another process to each of its clients.
local function isNewProcess(check)
  return check.isFirst and check.runId ~= '' and check.runId ~= header.runId
end

local function hasForgotten(check)
  if not header or isNewProcess(check) then return true end
  if header.epoch == request.epoch and header.version < request.since then return true end
  return token < check.seenToken and header.openedAt <= check.seenOpenedAt
end

local function openRollCall(check)
  beginWriting()
  if not header then call('DEL', rosterKey, indexKey) end
  -- While a slot moves, a script runs only if all of its keys exist.
  call('ZADD', indexKey, '0', '')
  local last = header or { version = 0, droppedUpTo = 0, forgotAt = now }
  -- A process that took over the records whole can only have lost what happened before it started.
  local lostBy = header and isNewProcess(check) and check.startedAt or now
  header = {
    epoch = check.newEpoch,
    runId = check.runId,
    version = last.version + 1,
    droppedUpTo = last.droppedUpTo,
    openedAt = now,
    forgotAt = math.min(math.max(last.forgotAt, lostBy), now),
  }
  -- With `facts`, instances of release 0.2 also look whether something was lost.
  news = { facts = {} }
end

local function meetsConditions()
  if not header or header.epoch ~= request.epoch or request.onlyIfOpen and header.isClosed then return false end
  return not request.onlyAtVersion or request.onlyAtVersion == header.version
end

local function store(name, serial, lastsFor, body, isStamped, isFinal)
  local known = facts.load(name)
  if known and (known.isFinal or known.serial >= serial and not isFinal) then return end
  if known and request.staleBefore and (known.stampedAt or now) >= request.staleBefore then return end
  beginWriting()
  news = news or { from = not request.isQuiet and header.version or nil }
  header.version = header.version + 1
  local fact = { serial = serial, expiresAt = now + lastsFor, version = header.version, body = body }
  fact.stampedAt, fact.isFinal = isStamped and now or nil, isFinal or nil
  facts.save(name, fact)
  if not request.isQuiet then changes[#changes + 1] = facts.encode(name, fact, now) end
end

local function changeHeader(fields)
  for field, value in pairs(fields) do
    if header[field] ~= value then
      beginWriting()
      header[field], header.version, news = value, header.version + 1, {}
    end
  end
end

local function stamp(name, serial)
  local fact = facts.load(name)
  if not fact or fact.serial ~= serial then return false end
  beginWriting()
  fact.stampedAt = now
  facts.save(name, fact)
  return true
end

-- One instance at a time gets the task. During a roll call the records may lack holds.
local function watch()
  local mayStrike = header.isClosed and isOlderThan(TIME_TO_STRIKE, header.strikingAt)
  if mayStrike and facts.stampedBefore(now - STALE_AFTER)[1] then
    reply.staleBefore, header.strikingAt = now - STALE_AFTER, now
  elseif not (request.stamp and isOlderThan(SHOW_WATCH_EVERY, header.watchedAt)) then
    return
  end
  beginWriting()
  header.watchedAt, news = now, { isWatched = true }
end

local function change()
  for _, fact in ipairs(request.facts or {}) do store(fact[1], fact[2], fact[3], fact[4], fact[5], fact[6]) end
  changeHeader(request.header or {})
  reply.isDone = not request.stamp or stamp(request.stamp[1], request.stamp[2])
  reply.staleBefore = request.staleBefore
  if request.watches then watch() end
  if request.staleBefore and request.facts then
    beginWriting()
    header.strikingAt = nil
  end
  if reply.staleBefore then reply.stale = facts.stampedBefore(reply.staleBefore) end
  -- An empty table would be written as an object.
  if reply.stale and not reply.stale[1] then reply.stale = nil end
end

local function publish()
  news.home, news.epoch, news.version, news.serverTime = tonumber(ARGV[3]), header.epoch, header.version, now
  local json = cjson.encode(news)
  if changes[1] then json = '{"changes":[' .. table.concat(changes, ',') .. '],' .. string.sub(json, 2) end
  reply.cannotPublish = type(try('PUBLISH', ARGV[2], json)) == 'table'
end

if request.check then
  if hasForgotten(request.check) then openRollCall(request.check) end
elseif meetsConditions() then
  change()
end
-- Else the instance's next batch would take its own token for a sign of another loss.
local seenToken = request.check and request.check.seenToken or reply.isDone and request.seenToken or 0
if token < seenToken then
  beginWriting()
  token = seenToken
end

if isWriting then
  header.droppedUpTo = math.max(header.droppedUpTo, facts.prune(now))
  call('HSET', rosterKey, HEADER_FIELD, cjson.encode(header))
  call('HSET', recordsKey, EPOCH_FIELD, header.epoch, TOKEN_FIELD, string.format('%.0f', token))
end
if news then publish() end

local page = {}
if header and (header.epoch == request.epoch or request.check) then
  local lastOnPage
  page, lastOnPage = facts.since(header.epoch == request.epoch and request.since or 0, now)
  header.runId, header.watchedAt, header.strikingAt = nil, nil, nil
  reply.header, reply.upTo = header, lastOnPage or header.version
end
return { cjson.encode(reply), token, '[' .. table.concat(page, ',') .. ']' }
