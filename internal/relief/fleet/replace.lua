-- Replaces a list of overrides, if it is still what the caller read.
--
-- KEYS    the list
-- ARGV    the old text or nothing, the new, and for how many ms
-- Result  1, or 0 if it isn't

if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
redis.call('PEXPIRE', KEYS[1], ARGV[3]) -- a full Redis refuses only a first write that can grow
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return 1
