// Generated from the .lua files beside it. Edit those, and run `npm run lua`.

const PLACE = `local format, sub = string.format, string.sub
local place = { WAITING = 'w', ADMITTED = 'h', BY_LIMIT = 'l' }
local ID_END, LIST_AT = 40, 41
local EXPIRY_END = LIST_AT + 13
local LIMIT_DIGITS = 7
local OWNER_AT = EXPIRY_END + LIMIT_DIGITS + 1
function place.waiting(id, token, count, owner)
return format('%sw%s%04d', id, token, count) .. owner
end
function place.admitted(id, ticket)
return format('%sh%.0f%07d', id, ticket.expiresAt, ticket.limit) .. ticket.owner
end
function place.byLimit(member)
return sub(member, 1, ID_END) .. place.BY_LIMIT .. sub(member, EXPIRY_END + 1)
end
function place.queueId(member) return sub(member, 1, ID_END) end
function place.isAdmitted(member) return sub(member, LIST_AT, LIST_AT) == place.ADMITTED end
function place.owner(member) return sub(member, OWNER_AT) end
function place.expiresAt(admitted) return tonumber(sub(admitted, LIST_AT + 1, EXPIRY_END)) end
function place.limit(admitted) return tonumber(sub(admitted, EXPIRY_END + 1, OWNER_AT - 1)) end
function place.limitInList(byLimit) return tonumber(sub(byLimit, LIST_AT + 1, LIST_AT + LIMIT_DIGITS)) end
return place`;

const QUEUE = `local batch = require('batch')
local place = require('place')
local record = require('record')
local call, try, sub = redis.call, redis.pcall, string.sub
local recordsKey, queueKey = KEYS[1], KEYS[2]
local changes, now = batch.changes, batch.now
local TICKET_FIELD = '\\0ticket:'
local INSTANCE_ID_LENGTH = 12
local queue = {
UNLIMITED = 9999999,
blockers = {},
}
local stepsLeft = 64
local departures = {}
local mayWriteWhenFull = false
function queue.writeEvenIfFull()
if not mayWriteWhenFull then call('HDEL', recordsKey, '') end
mayWriteWhenFull = true
end
function queue.load(owner)
local json = changes[TICKET_FIELD .. owner]
if json == nil then json = call('HGET', recordsKey, TICKET_FIELD .. owner) end
return json and cjson.decode(json)
end
function queue.save(ticket)
changes[TICKET_FIELD .. ticket.owner] = cjson.encode(ticket)
end
function queue.ticketIn(field, value)
return sub(field, 1, #TICKET_FIELD) == TICKET_FIELD and cjson.decode(value)
end
function queue.first(list, most)
return call('ZRANGEBYLEX', queueKey, '[' .. list, '(' .. list .. '~', 'LIMIT', '0', most or '1')
end
function queue.size(list)
return call('ZLEXCOUNT', queueKey, '[' .. list, '(' .. list .. '~')
end
function queue.smallestLimit(id)
local member = queue.first(id .. place.BY_LIMIT)[1]
return member and place.limitInList(member) or queue.UNLIMITED
end
function queue.isSharedValue(value)
return type(value) == 'string' and sub(value, 1, #record.SHARED) == record.SHARED
end
function queue.holds(key, ticket)
if not ticket or not ticket.value or ticket.expiresAt <= now then return false end
local value = try('GET', key)
if value then return value == ticket.value or ticket.limit > 1 and queue.isSharedValue(value) end
queue.writeEvenIfFull()
call('SET', key, ticket.value, 'PX', string.format('%.0f', ticket.expiresAt - now))
return true
end
function queue.extendKey(key, duration)
if call('PTTL', key) < tonumber(duration) then call('PEXPIRE', key, duration) end
end
function queue.nudge(owner)
local prefixAndNul = sub(recordsKey, 1, (string.find(recordsKey, '\\0', 1, true)))
try('PUBLISH', prefixAndNul .. 'wake:' .. sub(owner, 1, INSTANCE_ID_LENGTH), owner)
end
function queue.admit(id, ticket)
if ticket.member then call('ZREM', queueKey, ticket.member) end
ticket.member = place.admitted(id, ticket)
call('ZADD', queueKey, '0', ticket.member, '0', place.byLimit(ticket.member))
queue.save(ticket)
end
function queue.dismiss(member, key)
call('ZREM', queueKey, member, place.byLimit(member))
changes[TICKET_FIELD .. place.owner(member)] = false
if not key or not place.isAdmitted(member) or place.limit(member) == 1 then return end
local hasHolders = queue.first(place.queueId(member) .. place.ADMITTED)[1]
if not hasHolders and queue.isSharedValue(try('GET', key)) then call('DEL', key) end
end
function queue.open(key)
local id, text = redis.sha1hex(key), batch.record(key)
if text == record.QUEUED then return id end
if text then queue.admit(id, record.decode(text)) end
batch.changes[key] = record.QUEUED
return id
end
function queue.advance(id, key, asker, newLimit)
stepsLeft = math.max(stepsLeft, 2)
local admitted = id .. place.ADMITTED
local holder = queue.first(admitted)[1]
while holder and place.expiresAt(holder) <= now do
if stepsLeft == 0 then return holder, false, true end
stepsLeft = stepsLeft - 1
queue.dismiss(holder, key)
holder = queue.first(admitted)[1]
end
local ahead, smallest = 0, queue.UNLIMITED
if holder then
smallest = place.limit(holder)
ahead = smallest == 1 and 1 or queue.size(admitted)
if ahead > 1 then smallest = queue.smallestLimit(id) end
end
while ahead < smallest do
local member = queue.first(id .. place.WAITING)[1]
if not member then return holder, ahead < (newLimit or 0), false end
if stepsLeft == 0 then return holder or member, false, true end
stepsLeft = stepsLeft - 1
local ticket = queue.load(place.owner(member))
if not ticket or ticket.expiresAt <= now then
queue.dismiss(member)
elseif ahead < ticket.limit then
queue.admit(id, ticket)
holder, ahead, smallest = holder or ticket.member, ahead + 1, math.min(smallest, ticket.limit)
if ticket.owner ~= asker then queue.nudge(ticket.owner) end
else
break
end
end
return holder, false, false
end
function queue.advanceLater(id, key)
departures[key], queue.blockers[key] = id, nil
end
function queue.admitAfterDepartures()
for key, id in pairs(departures) do
if batch.record(key) == record.QUEUED then
local ok, holder = pcall(queue.advance, id, key)
if ok and not holder then batch.changes[key] = false end
end
end
end
return queue`;

const HOLDER = `local batch = require('batch')
local place = require('place')
local queue = require('queue')
local record = require('record')
local holder = {}
function holder.ticket(key, owner)
local text = batch.record(key)
if text == record.QUEUED then
local ticket = queue.load(owner)
return ticket and place.queueId(ticket.member) == redis.sha1hex(key) and ticket
end
local ticket = text and record.decode(text)
return ticket and ticket.owner == owner and ticket
end
function holder.find(key, owner)
local ticket = holder.ticket(key, owner)
return queue.holds(key, ticket) and ticket
end
function holder.save(key, ticket)
if batch.record(key) == record.QUEUED then return queue.admit(redis.sha1hex(key), ticket) end
local head = record.head(ticket.expiresAt, ticket.acquiredAt, ticket.token, ticket.limit)
batch.changes[key] = record.encode(head, ticket.owner, ticket.about)
end
return holder`;

const QUEUED_TICKETS = `local batch = require('batch')
local place = require('place')
local queue = require('queue')
local record = require('record')
local call, try = redis.call, redis.pcall
local now = batch.now
local LONGEST_WAITING_LEASE = 6000
local FOREIGN_POLL = 20
local ASK_AGAIN_AT_ONCE = { 1, '' }
local operations = {}
local arrivals = 0
local function enter(id, key, ticket, terms, mayQueue)
local value = try('GET', key)
if value and value ~= ticket.owner and not (ticket.limit > 1 and queue.isSharedValue(value)) then
local isForeignLock = type(value) == 'string'
if mayQueue and isForeignLock then
queue.admit(id, ticket)
else
if ticket.member then queue.dismiss(ticket.member) end
queue.advanceLater(id, key)
end
return isForeignLock and { FOREIGN_POLL, '' } or value.err
end
ticket.value = value or (ticket.limit > 1 and record.SHARED or '') .. ticket.owner
if value then
queue.extendKey(key, terms.lease)
else
call('SET', key, ticket.value, 'NX', 'PX', terms.lease)
end
ticket.expiresAt, ticket.acquiredAt, ticket.token = now + terms.lease, now, batch.token()
queue.admit(id, ticket)
return 1
end
local function keepWaiting(id, ticket)
if not ticket.member then
arrivals = arrivals + 1
ticket.member = place.waiting(id, batch.token(), arrivals, ticket.owner)
call('ZADD', KEYS[2], '0', ticket.member)
end
queue.save(ticket)
end
local function isCrowdedOut(id, ticket)
return not ticket.value and queue.size(id .. place.ADMITTED) > queue.smallestLimit(id)
end
local function claim(key, owner, terms, mayQueue)
local id = queue.open(key)
local ticket, holder = queue.load(owner), queue.blockers[key]
local wasAdmitted = ticket and place.isAdmitted(ticket.member) and ticket.expiresAt > now
local hasRoom, isUnfinished = false, false
if wasAdmitted and ticket.limit > 1 then
queue.advanceLater(id, key)
if isCrowdedOut(id, ticket) then
queue.dismiss(ticket.member)
return ASK_AGAIN_AT_ONCE
end
elseif not wasAdmitted and not holder then
holder, hasRoom, isUnfinished = queue.advance(id, key, owner, terms.limit)
ticket = ticket and queue.load(owner)
end
ticket = ticket or { owner = owner, limit = terms.limit }
ticket.about = terms.about
local waitingLease = math.min(tonumber(terms.ttl), LONGEST_WAITING_LEASE)
ticket.expiresAt = math.max(ticket.expiresAt or 0, now + waitingLease)
batch.token()
if hasRoom or ticket.member and place.isAdmitted(ticket.member) then
return enter(id, key, ticket, terms, mayQueue)
end
if mayQueue then keepWaiting(id, ticket) end
if isUnfinished then return ASK_AGAIN_AT_ONCE end
if mayQueue then queue.blockers[key] = holder end
local blocker = queue.load(place.owner(holder))
local retryIn = math.min(math.floor(waitingLease / 3), place.expiresAt(holder) - now + 1)
return { retryIn, blocker and blocker.about or '' }
end
function operations.claim(key, owner, terms) return claim(key, owner, terms, true) end
function operations.try(key, owner, terms) return claim(key, owner, terms, false) end
operations.withhold = operations.try
function operations.renew(key, owner, terms)
local ticket = require('holder').find(key, owner)
if not ticket then return 0 end
queue.writeEvenIfFull()
queue.extendKey(key, terms.ttl)
batch.token(terms.token and tonumber(terms.token))
ticket.expiresAt, ticket.token = math.max(ticket.expiresAt, now + terms.ttl), terms.token or ticket.token
require('holder').save(key, ticket)
return 1
end
operations.adoptToken = operations.renew
local function ticketOf(id, owner)
local ticket = queue.load(owner)
return ticket and place.queueId(ticket.member) == id and ticket
end
function operations.release(key, owner)
queue.writeEvenIfFull()
local id = queue.open(key)
local ticket = ticketOf(id, owner)
local held = queue.holds(key, ticket)
queue.advanceLater(id, key)
if held and ticket.limit == 1 or not held and try('GET', key) == owner then
call('DEL', key)
held = true
end
if ticket then queue.dismiss(ticket.member, key) end
return held and 1 or ticket and ticket.value and -1 or 0
end
function operations.keep(key, owner, terms)
queue.writeEvenIfFull()
local id = queue.open(key)
local ticket = ticketOf(id, owner)
if not queue.holds(key, ticket) then return operations.release(key, owner) end
if ticket.limit == 1 then call('PEXPIRE', key, terms.ttl) else queue.extendKey(key, terms.ttl) end
ticket.expiresAt = now + terms.ttl
queue.admit(id, ticket)
queue.advanceLater(id, key)
return 1
end
return operations`;

const OPERATORS = `local batch = require('batch')
local holder = require('holder')
local place = require('place')
local queue = require('queue')
local queuedTickets = require('queued-tickets')
local record = require('record')
local call = redis.call
local recordsKey, now = KEYS[1], batch.now
local UNSEEN_RENEWALS = 60000
local MOST_SHOWN = 1000
local PAGE_SIZE = '250'
local PRUNING = { rounds = 8, sample = '24', deadToGoOn = 6 }
local operations = {}
local inspected = 0
local function admittedTickets(key, id)
local text = batch.record(key)
if text ~= record.QUEUED then
local ticket = text and record.decode(text)
return { ticket or nil }, ticket and ticket.expiresAt > now
end
local tickets, hasTickets = {}, queue.advance(id, key)
for index, member in ipairs(queue.first(id .. place.ADMITTED, tostring(MOST_SHOWN))) do
tickets[index] = queue.load(place.owner(member)) or {}
end
inspected = inspected + #tickets
return tickets, hasTickets
end
function operations.inspect(key)
local id, isQueued = redis.sha1hex(key), batch.record(key) == record.QUEUED
if isQueued and inspected >= MOST_SHOWN then return 0 end
if isQueued then queue.writeEvenIfFull() end
local tickets, hasTickets = admittedTickets(key, id)
if batch.record(key) and not hasTickets then batch.changes[key] = false end
local found = { isQueued and queue.size(id .. place.WAITING) or 0 }
for _, ticket in ipairs(tickets) do
if ticket.value and ticket.expiresAt > now then
found[#found + 1] = { ticket.owner, ticket.about, ticket.acquiredAt, ticket.expiresAt, ticket.token }
end
end
local foreignOwner = not found[2] and call('GET', key)
if foreignOwner and not (hasTickets and queue.isSharedValue(foreignOwner)) then
local remaining = call('PTTL', key)
found[2] = { foreignOwner, '', 0, remaining >= 0 and now + remaining or 0, 0 }
end
return found
end
function operations.list(_, _, terms)
local page = call('HSCAN', recordsKey, terms.cursor, 'COUNT', PAGE_SIZE)
local found, count, fields, prefix = { page[1] }, 1, page[2], terms.keyPrefix
local nowText = string.format('%.0f', now)
for index = 1, #fields, 2 do
local field, text = fields[index], fields[index + 1]
if text > nowText and string.sub(field, 1, #prefix) == prefix then
found[count + 1], found[count + 2], count = field, text, count + 2
end
end
return found
end
local function publishEnd(key, ticket, channel)
local ended = { serial = 0, key = key, lastsFor = ticket.expiresAt - now + UNSEEN_RENEWALS }
redis.pcall('PUBLISH', channel, cjson.encode({ facts = { ['ended:' .. ticket.owner] = ended } }))
end
function operations.forceRelease(key, owner, terms)
local ticket = holder.ticket(key, owner)
if ticket and not (ticket.value and ticket.expiresAt > now) then return 0 end
if ticket then publishEnd(key, ticket, terms.channel) end
queue.nudge(owner)
return queuedTickets.release(key, owner) == 0 and 0 or 1
end
function operations.ping()
call('HSET', recordsKey, '\\0token', batch.token())
return 1
end
local function pruneField(field, value)
local ticket = queue.ticketIn(field, value)
if ticket then
if ticket.expiresAt <= now and not place.isAdmitted(ticket.member) then queue.dismiss(ticket.member) end
elseif value == record.QUEUED then
local id = redis.sha1hex(field)
local first = queue.first(id .. place.ADMITTED)[1]
if first and place.limit(first) > 1 and place.expiresAt(first) <= now then return true end
queue.writeEvenIfFull()
if not queue.advance(id) then batch.changes[field] = false end
else
local lone = record.decode(value)
if lone and lone.expiresAt < now then batch.changes[field] = false end
end
end
function operations.prune()
local removed, answer, isNamed = 0, { 0 }, {}
for _ = 1, PRUNING.rounds do
local sample, removedBefore = call('HRANDFIELD', recordsKey, PRUNING.sample, 'WITHVALUES'), removed
for index = 1, #sample, 2 do
local field = sample[index]
if batch.changes[field] == nil and not isNamed[field] then
if pruneField(field, sample[index + 1]) then answer[#answer + 1], isNamed[field] = field, true end
if batch.changes[field] == false then removed = removed + 1 end
end
end
if removed - removedBefore < PRUNING.deadToGoOn then break end
end
answer[1] = removed
return answer
end
return operations`;

const HAND_OVERS = `local batch = require('batch')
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
function operations.resume(key, owner, terms)
local ticket = holder.find(key, owner) or holder.find(key, terms.from)
if not ticket or ticket.limit ~= 1 then return 0 end
return handOver(key, owner, terms, ticket)
end
return operations`;

const RESTATING = `local batch = require('batch')
local holder = require('holder')
local place = require('place')
local queue = require('queue')
local record = require('record')
local call = redis.call
local now = batch.now
local MISSING, FOUND, RESTORED = 0, 1, 2
local MOST_RIVALS, PAGE_SIZE, INSTANCE_ID_LENGTH = '1000', '250', 12
local operations = {}
local function isLater(rival, ticket)
if not rival.value or rival.expiresAt <= now then return false end
if rival.token == ticket.token then return rival.acquiredAt > ticket.acquiredAt end
return tonumber(rival.token) > tonumber(ticket.token)
end
local function rivalsOf(id, ticket)
local rivals = {}
if ticket.limit > 1 and queue.smallestLimit(id) > 1 then return rivals end
for _, member in ipairs(queue.first(id .. place.ADMITTED, MOST_RIVALS)) do
rivals[#rivals + 1] = queue.load(place.owner(member)) or { member = member }
end
return rivals
end
local function makeWay(key, ticket)
local value, text = redis.pcall('GET', key), batch.record(key)
local isOurs = not value or value == ticket.owner or queue.isSharedValue(value)
if not text then
local leftOver = isOurs and queue.first(redis.sha1hex(key), MOST_RIVALS) or {}
for _, member in ipairs(leftOver) do call('ZREM', KEYS[2], member) end
return isOurs
end
local rivals = rivalsOf(queue.open(key), ticket)
for _, rival in ipairs(rivals) do
if rival.owner ~= ticket.owner and isLater(rival, ticket) then return false end
if rival.value == value then isOurs = true end
end
if not isOurs then return false end
for _, rival in ipairs(rivals) do queue.dismiss(rival.member) end
local own = queue.load(ticket.owner)
if own then queue.dismiss(own.member) end
return true
end
local function setLockKey(key, ticket, lastsFor)
local value = ticket.limit > 1 and batch.record(key) and call('GET', key)
if queue.isSharedValue(value) then
ticket.value = value
queue.extendKey(key, lastsFor)
else
ticket.value = (ticket.limit > 1 and record.SHARED or '') .. ticket.owner
call('SET', key, ticket.value, 'PX', lastsFor)
end
end
function operations.verify(key, owner)
return holder.find(key, owner) and FOUND or MISSING
end
function operations.restate(key, owner, terms)
queue.writeEvenIfFull()
local expiresAt = now + terms.lastsFor
local found = holder.find(key, owner)
if found then
found.expiresAt = math.max(found.expiresAt, expiresAt)
queue.extendKey(key, terms.lastsFor)
holder.save(key, found)
return FOUND
end
local ticket = {
owner = owner,
limit = terms.limit,
about = terms.about,
token = terms.token,
acquiredAt = terms.acquiredAt,
expiresAt = expiresAt,
}
if not makeWay(key, ticket) then return MISSING end
setLockKey(key, ticket, terms.lastsFor)
holder.save(key, ticket)
batch.token(tonumber(terms.token))
return RESTORED
end
local function describe(key, ticket)
if not ticket.value then return { key, ticket.owner } end
return { key, ticket.owner, ticket.expiresAt - now, ticket.limit, ticket.about, ticket.token, ticket.acquiredAt }
end
function operations.findTickets(_, _, terms)
local page = call('HSCAN', KEYS[1], terms.cursor, 'COUNT', PAGE_SIZE)
local found, fields = { page[1] }, page[2]
local function isTheirs(owner) return terms.instances[string.sub(owner, 1, INSTANCE_ID_LENGTH)] end
local function add(key, ticket)
if ticket and isTheirs(ticket.owner) and ticket.expiresAt > now then found[#found + 1] = describe(key, ticket) end
end
local function addQueued(key, list, most)
for _, member in ipairs(queue.first(redis.sha1hex(key) .. list, most)) do
if isTheirs(place.owner(member)) then add(key, queue.load(place.owner(member))) end
end
end
for index = 1, #fields, 2 do
local key, text = fields[index], fields[index + 1]
if text == record.QUEUED then
addQueued(key, place.ADMITTED, '-1')
addQueued(key, place.WAITING, MOST_RIVALS)
else
add(key, record.decode(text))
end
end
return found
end
return operations`;

const BATCH = `local clock = require('clock')
local changes = {}
local token, tokenText = clock.token, nil
local batch = {
now = clock.now,
changes = changes,
recordsRead = {},
}
function batch.token(atLeast)
if atLeast and atLeast > token then token, tokenText = atLeast, nil end
tokenText = tokenText or string.format('%.0f', token)
return tokenText
end
function batch.record(key)
if changes[key] == nil then return batch.recordsRead[key] end
return changes[key]
end
function batch.save()
local unpack = table.unpack or unpack
local writes, written, deletions, deleted = { '\\0token', tokenText }, tokenText and 2 or 0, {}, 0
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
return batch`;

const LONE_TICKETS = `local batch = require('batch')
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
batch.token()
return { held.expiresAt - now, held.about }
end
function operations.withhold(key, owner, terms, text)
if text then return operations.try(key, owner, terms, text) end
return { 0 }
end
function operations.renew(key, owner, terms, text)
if not holds(key, owner, text) then return nil end
terms.renewedUntil = terms.renewedUntil or string.format('%.0f', now + terms.ttl)
local extended = record.extend(text, terms.renewedUntil)
if extended then call('PEXPIRE', key, terms.ttl) else call('HDEL', KEYS[1], '') end
changes[key] = extended or text
batch.token()
return 1
end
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
return operations`;

const OPERATIONS = `local stored = require('stored')
local clock = require('clock')
local batch = require('batch')
local loneTickets = require('lone-tickets')
local NEEDS_THE_QUEUE = 9
local KEYS, fields, changes = KEYS, stored.fields, batch.changes
local operations = {}
local reply, isPlain = { 0, clock.micros }, true
local at = 2
local queue
local function serveWithQueue(name, key, owner, terms)
if KEYS[2] == KEYS[1] then return NEEDS_THE_QUEUE end
queue = require('queue')
local operation = require('queued-tickets')[name]
or require('operators')[name]
or require('hand-overs')[name]
or require('restating')[name]
local ok, outcome = pcall(operation, key, owner, terms)
if ok then return outcome end
return type(outcome) == 'table' and outcome.err or tostring(outcome)
end
function operations.serve(name, owner, terms)
at = at + 1
local key, lone = KEYS[at], loneTickets[name]
local text = changes[key]
if text == nil then text = fields[at] end
local answer = lone and lone(key, owner, terms, text)
if not answer then
batch.recordsRead[key] = text
answer = serveWithQueue(name, key, owner, terms)
end
reply[at], isPlain = answer, isPlain and answer == 1
end
function operations.isAnyTaken(count)
for index = at + 1, at + count do
local text = changes[KEYS[index]]
if text == nil then text = fields[index] end
if text and redis.call('PTTL', KEYS[index]) ~= -2 then return true end
end
return false
end
function operations.finish()
if queue then queue.admitAfterDepartures() end
local token = batch.save()
if isPlain and (token == 0 or token == clock.micros) then return token end
reply[1] = token
return reply
end
function operations.serveOnly(name, owner, terms)
operations.serve(name, owner, terms)
return operations.finish()
end
return operations`;

const CLOCK = `local stored = require('stored')
local TOKENS_PER_GRANT = 16
local time = redis.pcall('TIME')
if time.err then error('NOPERM scripts need the TIME command: ' .. time.err, 0) end
local micros = time[1] * 1000000 + time[2]
return {
micros = micros,
now = math.floor(micros / 1000),
token = math.max(micros, stored.token + TOKENS_PER_GRANT, ARGV[3] + TOKENS_PER_GRANT),
}`;

const RECORD = `return {
QUEUED = 'queued',
SHARED = '\\0shared:',
head = function(expiresAt, acquiredAt, token, limit)
return string.format('%.0f %.0f %s %d ', expiresAt, acquiredAt, token, limit)
end,
encode = function(head, owner, about)
return head .. owner .. ' ' .. about
end,
decode = function(text)
local expiresAt, acquiredAt, token, limit, owner, about = string.match(text, '^(%d+) (%d+) (%d+) (%d+) (%S+) (.*)')
return owner and {
expiresAt = tonumber(expiresAt),
acquiredAt = tonumber(acquiredAt),
token = token,
limit = tonumber(limit),
owner = owner,
about = about,
value = limit == '1' and owner or '\\0shared:' .. owner,
}
end,
extend = function(text, expiresAt)
return expiresAt > text and expiresAt .. string.sub(text, #expiresAt + 1)
end,
}`;

export const BATCH_SCRIPT: string = `local stored_module, clock_module, batch_module, record_module, lone_tickets_module, operations_module
local loaded
local function require(name)
if name == 'stored' then return stored_module end
if name == 'clock' then return clock_module end
if name == 'batch' then return batch_module end
if name == 'record' then return record_module end
if name == 'lone-tickets' then return lone_tickets_module end
if name == 'operations' then return operations_module end
loaded = loaded or {}
if loaded[name] then return loaded[name] end
if name == 'place' then loaded[name] = (function() ${PLACE} end)() end
if name == 'queue' then loaded[name] = (function() ${QUEUE} end)() end
if name == 'holder' then loaded[name] = (function() ${HOLDER} end)() end
if name == 'queued-tickets' then loaded[name] = (function() ${QUEUED_TICKETS} end)() end
if name == 'operators' then loaded[name] = (function() ${OPERATORS} end)() end
if name == 'hand-overs' then loaded[name] = (function() ${HAND_OVERS} end)() end
if name == 'restating' then loaded[name] = (function() ${RESTATING} end)() end
return loaded[name]
end
do
local fields = redis.call('HMGET', KEYS[1], '\\0rollCall', '\\0token', (table.unpack or unpack)(KEYS, 3))
local token = tonumber(fields[2]) or 0
stored_module = {
hasForgotten = ARGV[1] ~= '' and (fields[1] ~= ARGV[1] or token < tonumber(ARGV[2])),
token = token,
fields = fields,
}
end
do
local stored = stored_module
local TOKENS_PER_GRANT = 16
local time = redis.pcall('TIME')
if time.err then error('NOPERM scripts need the TIME command: ' .. time.err, 0) end
local micros = time[1] * 1000000 + time[2]
clock_module = {
micros = micros,
now = math.floor(micros / 1000),
token = math.max(micros, stored.token + TOKENS_PER_GRANT, ARGV[3] + TOKENS_PER_GRANT),
}
end
do
local clock = clock_module
local changes = {}
local token, tokenText = clock.token, nil
local batch = {
now = clock.now,
changes = changes,
recordsRead = {},
}
function batch.token(atLeast)
if atLeast and atLeast > token then token, tokenText = atLeast, nil end
tokenText = tokenText or string.format('%.0f', token)
return tokenText
end
function batch.record(key)
if changes[key] == nil then return batch.recordsRead[key] end
return changes[key]
end
function batch.save()
local unpack = table.unpack or unpack
local writes, written, deletions, deleted = { '\\0token', tokenText }, tokenText and 2 or 0, {}, 0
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
batch_module = batch
end
do
record_module = {
QUEUED = 'queued',
SHARED = '\\0shared:',
head = function(expiresAt, acquiredAt, token, limit)
return string.format('%.0f %.0f %s %d ', expiresAt, acquiredAt, token, limit)
end,
encode = function(head, owner, about)
return head .. owner .. ' ' .. about
end,
decode = function(text)
local expiresAt, acquiredAt, token, limit, owner, about = string.match(text, '^(%d+) (%d+) (%d+) (%d+) (%S+) (.*)')
return owner and {
expiresAt = tonumber(expiresAt),
acquiredAt = tonumber(acquiredAt),
token = token,
limit = tonumber(limit),
owner = owner,
about = about,
value = limit == '1' and owner or '\\0shared:' .. owner,
}
end,
extend = function(text, expiresAt)
return expiresAt > text and expiresAt .. string.sub(text, #expiresAt + 1)
end,
}
end
do
local batch = batch_module
local record = record_module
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
batch.token()
return { held.expiresAt - now, held.about }
end
function operations.withhold(key, owner, terms, text)
if text then return operations.try(key, owner, terms, text) end
return { 0 }
end
function operations.renew(key, owner, terms, text)
if not holds(key, owner, text) then return nil end
terms.renewedUntil = terms.renewedUntil or string.format('%.0f', now + terms.ttl)
local extended = record.extend(text, terms.renewedUntil)
if extended then call('PEXPIRE', key, terms.ttl) else call('HDEL', KEYS[1], '') end
changes[key] = extended or text
batch.token()
return 1
end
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
lone_tickets_module = operations
end
do
local stored = stored_module
local clock = clock_module
local batch = batch_module
local loneTickets = lone_tickets_module
local NEEDS_THE_QUEUE = 9
local KEYS, fields, changes = KEYS, stored.fields, batch.changes
local operations = {}
local reply, isPlain = { 0, clock.micros }, true
local at = 2
local queue
local function serveWithQueue(name, key, owner, terms)
if KEYS[2] == KEYS[1] then return NEEDS_THE_QUEUE end
queue = require('queue')
local operation = require('queued-tickets')[name]
or require('operators')[name]
or require('hand-overs')[name]
or require('restating')[name]
local ok, outcome = pcall(operation, key, owner, terms)
if ok then return outcome end
return type(outcome) == 'table' and outcome.err or tostring(outcome)
end
function operations.serve(name, owner, terms)
at = at + 1
local key, lone = KEYS[at], loneTickets[name]
local text = changes[key]
if text == nil then text = fields[at] end
local answer = lone and lone(key, owner, terms, text)
if not answer then
batch.recordsRead[key] = text
answer = serveWithQueue(name, key, owner, terms)
end
reply[at], isPlain = answer, isPlain and answer == 1
end
function operations.isAnyTaken(count)
for index = at + 1, at + count do
local text = changes[KEYS[index]]
if text == nil then text = fields[index] end
if text and redis.call('PTTL', KEYS[index]) ~= -2 then return true end
end
return false
end
function operations.finish()
if queue then queue.admitAfterDepartures() end
local token = batch.save()
if isPlain and (token == 0 or token == clock.micros) then return token end
reply[1] = token
return reply
end
function operations.serveOnly(name, owner, terms)
operations.serve(name, owner, terms)
return operations.finish()
end
operations_module = operations
end
local stored = stored_module
local operations = operations_module
if stored.hasForgotten then return {} end
local ARGV, serve = ARGV, operations.serve
local at, terms = 4, nil
while ARGV[at] do
local name, count = ARGV[at], tonumber(ARGV[at + 2])
if ARGV[at + 1] ~= '' then terms = cjson.decode(ARGV[at + 1]) end
if name == 'tryTogether' then name = terms.limit == 1 and operations.isAnyTaken(count) and 'withhold' or 'try' end
for ownerAt = at + 3, at + 2 + count do serve(name, ARGV[ownerAt], terms) end
at = at + 3 + count
end
return operations.finish()`;

export const CLAIM_SCRIPT: string = `local stored_module, clock_module, record_module
local loaded
local function require(name)
if name == 'stored' then return stored_module end
if name == 'clock' then return clock_module end
if name == 'record' then return record_module end
loaded = loaded or {}
if loaded[name] then return loaded[name] end
if name == 'batch' then loaded[name] = (function() ${BATCH} end)() end
if name == 'lone-tickets' then loaded[name] = (function() ${LONE_TICKETS} end)() end
if name == 'place' then loaded[name] = (function() ${PLACE} end)() end
if name == 'queue' then loaded[name] = (function() ${QUEUE} end)() end
if name == 'holder' then loaded[name] = (function() ${HOLDER} end)() end
if name == 'queued-tickets' then loaded[name] = (function() ${QUEUED_TICKETS} end)() end
if name == 'operators' then loaded[name] = (function() ${OPERATORS} end)() end
if name == 'hand-overs' then loaded[name] = (function() ${HAND_OVERS} end)() end
if name == 'restating' then loaded[name] = (function() ${RESTATING} end)() end
if name == 'operations' then loaded[name] = (function() ${OPERATIONS} end)() end
return loaded[name]
end
do
local fields = redis.call('HMGET', KEYS[1], '\\0rollCall', '\\0token', (table.unpack or unpack)(KEYS, 3))
local token = tonumber(fields[2]) or 0
stored_module = {
hasForgotten = ARGV[1] ~= '' and (fields[1] ~= ARGV[1] or token < tonumber(ARGV[2])),
token = token,
fields = fields,
}
end
do
local stored = stored_module
local TOKENS_PER_GRANT = 16
local time = redis.pcall('TIME')
if time.err then error('NOPERM scripts need the TIME command: ' .. time.err, 0) end
local micros = time[1] * 1000000 + time[2]
clock_module = {
micros = micros,
now = math.floor(micros / 1000),
token = math.max(micros, stored.token + TOKENS_PER_GRANT, ARGV[3] + TOKENS_PER_GRANT),
}
end
do
record_module = {
QUEUED = 'queued',
SHARED = '\\0shared:',
head = function(expiresAt, acquiredAt, token, limit)
return string.format('%.0f %.0f %s %d ', expiresAt, acquiredAt, token, limit)
end,
encode = function(head, owner, about)
return head .. owner .. ' ' .. about
end,
decode = function(text)
local expiresAt, acquiredAt, token, limit, owner, about = string.match(text, '^(%d+) (%d+) (%d+) (%d+) (%S+) (.*)')
return owner and {
expiresAt = tonumber(expiresAt),
acquiredAt = tonumber(acquiredAt),
token = token,
limit = tonumber(limit),
owner = owner,
about = about,
value = limit == '1' and owner or '\\0shared:' .. owner,
}
end,
extend = function(text, expiresAt)
return expiresAt > text and expiresAt .. string.sub(text, #expiresAt + 1)
end,
}
end
local stored = stored_module
local clock = clock_module
local record = record_module
if stored.hasForgotten then return {} end
local key, name, owner, ttl, about = KEYS[3], ARGV[4], ARGV[5], ARGV[6], ARGV[7]
local outcome = not stored.fields[3] and redis.pcall('SET', key, owner, 'NX', 'PX', ttl)
if outcome and not outcome.err then
local token = string.format('%.0f', clock.token)
local head = record.head(clock.now + ttl, clock.now, token, 1)
redis.call('HSET', KEYS[1], '\\0token', token, key, record.encode(head, owner, about))
return clock.token == clock.micros and clock.token or { clock.token, clock.micros, 1 }
end
if name == 'tryTogether' then name = 'try' end
return require('operations').serveOnly(name, owner, { ttl = ttl, lease = ttl, limit = 1, about = about })`;

export const RELEASE_SCRIPT: string = `local stored_module
local loaded
local function require(name)
if name == 'stored' then return stored_module end
loaded = loaded or {}
if loaded[name] then return loaded[name] end
if name == 'clock' then loaded[name] = (function() ${CLOCK} end)() end
if name == 'batch' then loaded[name] = (function() ${BATCH} end)() end
if name == 'record' then loaded[name] = (function() ${RECORD} end)() end
if name == 'lone-tickets' then loaded[name] = (function() ${LONE_TICKETS} end)() end
if name == 'place' then loaded[name] = (function() ${PLACE} end)() end
if name == 'queue' then loaded[name] = (function() ${QUEUE} end)() end
if name == 'holder' then loaded[name] = (function() ${HOLDER} end)() end
if name == 'queued-tickets' then loaded[name] = (function() ${QUEUED_TICKETS} end)() end
if name == 'operators' then loaded[name] = (function() ${OPERATORS} end)() end
if name == 'hand-overs' then loaded[name] = (function() ${HAND_OVERS} end)() end
if name == 'restating' then loaded[name] = (function() ${RESTATING} end)() end
if name == 'operations' then loaded[name] = (function() ${OPERATIONS} end)() end
return loaded[name]
end
do
local fields = redis.call('HMGET', KEYS[1], '\\0rollCall', '\\0token', (table.unpack or unpack)(KEYS, 3))
local token = tonumber(fields[2]) or 0
stored_module = {
hasForgotten = ARGV[1] ~= '' and (fields[1] ~= ARGV[1] or token < tonumber(ARGV[2])),
token = token,
fields = fields,
}
end
local stored = stored_module
if stored.hasForgotten then return {} end
local key, owner = KEYS[3], ARGV[4]
if stored.fields[3] ~= 'queued' and redis.pcall('GET', key) == owner then
redis.call('DEL', key)
redis.call('HDEL', KEYS[1], key)
return 0
end
return require('operations').serveOnly('release', owner)`;

export const ROSTER_SCRIPT: string = `local facts_module
do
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
function facts.encode(name, fact, now)
return string.format('[%s,%.14g,%.0f,%s]', cjson.encode(name), fact.serial, fact.expiresAt - now, fact.body)
end
function facts.stampedBefore(time) return namesIn('s', 0, time, PAGE_SIZE) end
function facts.since(version, now)
local names, page, last = namesIn('v', version + 1, nil, PAGE_SIZE), {}, nil
for _, name in ipairs(names) do
local fact = facts.load(name)
last = fact and fact.version or last
if fact and fact.expiresAt > now then page[#page + 1] = facts.encode(name, fact, now) end
end
return page, #names == PAGE_SIZE and last or nil
end
function facts.prune(now)
for _, name in ipairs(namesIn('e', 0, now, MOST_EXPIRED_AT_ONCE)) do facts.save(name, nil) end
local excess, dropped = call('ZLEXCOUNT', indexKey, '[f', '(f~') - MOST_FINAL, 0
for _, name in ipairs(excess > 0 and namesIn('f', 0, nil, excess) or {}) do
local old = facts.save(name, nil)
dropped = math.max(dropped, old and old.version or 0)
end
return dropped
end
facts_module = facts
end
local facts = facts_module
local call, try = redis.call, redis.pcall
local TOKEN_FIELD, EPOCH_FIELD, HEADER_FIELD = '\\0token', '\\0rollCall', 'header'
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
local function beginWriting()
if not isWriting then call('HDEL', recordsKey, '') end
isWriting = true
end
local function isOlderThan(age, at) return math.abs(now - (at or 0)) >= age end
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
call('ZADD', indexKey, '0', '')
local last = header or { version = 0, droppedUpTo = 0, forgotAt = now }
local lostBy = header and isNewProcess(check) and check.startedAt or now
header = {
epoch = check.newEpoch,
runId = check.runId,
version = last.version + 1,
droppedUpTo = last.droppedUpTo,
openedAt = now,
forgotAt = math.min(math.max(last.forgotAt, lostBy), now),
}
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
return { cjson.encode(reply), token, '[' .. table.concat(page, ',') .. ']' }`;
