-- Lists a sidecar as a member for a while, and drops those that have lapsed.
--
-- KEYS    the members
-- ARGV    its entry, its last one if that differs or else nothing, and for how many ms
-- Result  how many there are, and Redis's clock in ms

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now)
if ARGV[2] ~= '' then redis.call('ZREM', KEYS[1], ARGV[2]) end
redis.call('ZADD', KEYS[1], now + ARGV[3], ARGV[1])
redis.call('PEXPIRE', KEYS[1], 3600000)
return { redis.call('ZCARD', KEYS[1]), now }
