-- Serves the operations of one script call, each on the next of its lock keys, and makes the reply.
-- Reply: the fencing token of every grant in this call (0 if none was needed), the clock in
--   microseconds, and for each operation a number, a list, or an error's text.
--   Mostly every answer is 1, and the token is the clock or 0. The reply is then only that token,
--   because a list costs both sides more.
local stored = require('stored')
local clock = require('clock')
local batch = require('batch')
local loneTickets = require('lone-tickets')

-- A moving slot runs no script that names a missing key, so the client may leave the queue out.
local NEEDS_THE_QUEUE = 9

local KEYS, fields, changes = KEYS, stored.fields, batch.changes
local operations = {}
local reply, isPlain = { 0, clock.micros }, true
-- The place of the last operation, both in KEYS and in the reply.
local at = 2
local queue

-- Defining a module's functions costs as much as taking a lock, so each is loaded when needed.
local function serveWithQueue(name, key, owner, terms)
  if KEYS[2] == KEYS[1] then return NEEDS_THE_QUEUE end
  queue = require('queue')
  local operation = require('queued-tickets')[name]
    or require('operators')[name]
    or require('hand-overs')[name]
    or require('restating')[name]
  -- One bad key must not fail the others.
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

-- Whether one of the next `count` keys is held. A hold that ran out leaves a record, but no lock key.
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

return operations
