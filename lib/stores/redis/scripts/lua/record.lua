-- What is stored for a key: its field in the records hash, and the value of its lock key.
-- Later releases must keep understanding both.
-- A key with one ticket has the record "expiresAt acquiredAt token limit owner about", where the
-- times have 13 digits and the token has 16.
return {
  -- The record of a key whose tickets are in the queue.
  QUEUED = 'queued',
  -- A lock key that several may hold has this before its first owner.
  SHARED = '\0shared:',

  -- The part that the grants of one call share.
  head = function(expiresAt, acquiredAt, token, limit)
    return string.format('%.0f %.0f %s %d ', expiresAt, acquiredAt, token, limit)
  end,

  encode = function(head, owner, about)
    return head .. owner .. ' ' .. about
  end,

  -- Returns a ticket, or nothing if the text is not a lone holder's record.
  decode = function(text)
    local expiresAt, acquiredAt, token, limit, owner, about = string.match(text, '^(%d+) (%d+) (%d+) (%d+) (%S+) (.*)')
    return owner and {
      expiresAt = tonumber(expiresAt),
      acquiredAt = tonumber(acquiredAt),
      token = token,
      limit = tonumber(limit),
      owner = owner,
      about = about,
      value = limit == '1' and owner or '\0shared:' .. owner,
    }
  end,

  -- Changes only the expiry, and returns nothing if that would shorten the lease.
  -- `expiresAt` is 13 digits of text, so comparing it with the record compares the two times.
  extend = function(text, expiresAt)
    return expiresAt > text and expiresAt .. string.sub(text, #expiresAt + 1)
  end,
}
