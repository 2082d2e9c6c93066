-- Adds a sidecar's count of commands under a limit to that of the current period.
--
-- KEYS    the demand
-- ARGV    the count, and the period in ms
-- Result  the fleet's commands a second over the last two whole periods, or -1 if those aren't known

local time = redis.call('TIME')
local period = math.floor((time[1] * 1000 + time[2] / 1000) / ARGV[2])
if redis.call('HINCRBY', KEYS[1], period, ARGV[1]) == tonumber(ARGV[1]) then
  for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do
    if math.abs((tonumber(field) or 0) - period) > 2 then redis.call('HDEL', KEYS[1], field) end
  end
  redis.call('HSET', KEYS[1], 'format', '1')
  redis.call('PEXPIRE', KEYS[1], 4 * ARGV[2])
end
local counts = redis.call('HMGET', KEYS[1], period - 1, period - 2)
if not counts[1] then return -1 end
return math.floor(math.max(counts[1], (counts[1] + (counts[2] or 0)) / 2) * 1000 / ARGV[2])
