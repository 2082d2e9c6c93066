-- Replaces a marker, if it is still what the caller saw.
--
-- KEYS    the key
-- ARGV    the old marker, and the new
-- Result  1, or 0 if it isn't

if redis.call('TYPE', KEYS[1]).ok ~= 'string' or redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('RENAME', KEYS[1], KEYS[1]) -- a full Redis refuses only a first write that can grow
redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL')
return 1
