-- Keeps a key from being split for a while, or longer if it is already held.
--
-- KEYS    the hold
-- ARGV    for how many ms
-- Result  1

if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[1]) then
  redis.call('PERSIST', KEYS[1]) -- a full Redis refuses only a first write that can grow
  redis.call('SET', KEYS[1], '1', 'PX', ARGV[1])
end
return 1
