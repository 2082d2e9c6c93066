-- Creates the record of a deferred source. It must be sent only once: a late copy
-- could bring back, as empty, a record that has been folded to and evicted.
--
-- KEYS    the counter, and the hash for the record. The counter is named so that
--         a slot that is migrating refuses the script.
-- ARGV    the record's field, and how many ms the hash may live
-- Result  how many times the server has flushed or swapped a database, or -1 if
--         it won't say

-- info returns nil where INFO is refused. Asking first keeps that out of the ACL LOG.
local function info(section)
  local asked, allowed = pcall(redis.acl_check_cmd, 'INFO', section)
  if asked and not allowed then return nil end
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and text or nil
end

-- A full Redis refuses only a script's first write, and only one that can grow. The
-- DEL or FLUSHALL that would make room may be waiting for a fold to this record.
redis.call('HDEL', KEYS[2], '')
redis.call('HSET', KEYS[2], 'format', '1', ARGV[1], '0 0 0')

-- The expiry cleans up after a sidecar that never comes back. But a volatile policy
-- evicts exactly the keys that have one, so it is set only under another policy.
local policy = string.match(info('memory') or '', 'maxmemory_policy:(%a+)')
if policy and policy ~= 'volatile' then redis.call('PEXPIRE', KEYS[2], ARGV[2]) end

local stats = info('commandstats')
if not stats or not string.find(stats, 'cmdstat_', 1, true) then return -1 end
local flushes = 0
for _, command in ipairs({ 'flushall', 'flushdb', 'swapdb' }) do
  flushes = flushes + tonumber(string.match(stats, 'cmdstat_' .. command .. ':calls=(%d+)') or 0)
end
return flushes
