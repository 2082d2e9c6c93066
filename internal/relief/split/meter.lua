-- Adds a sidecar's count of commands to a key's rate, which fades exponentially.
--
-- KEYS    the rate
-- ARGV    the count, then in ms the time constant and how long to keep the rate
-- Result  the fleet's commands a second

local time = redis.call('TIME')
local now, memory = time[1] * 1000 + time[2] / 1000, tonumber(ARGV[2])
local old = redis.call('HMGET', KEYS[1], 'rate', 'at')
local added = ARGV[1] * 1000 / memory
local rate = (old[1] or 0) * math.exp(math.min((old[2] or now) - now, 0) / memory) + added
if added > 0 then
  redis.call('HSET', KEYS[1], 'format', '1', 'rate', rate, 'at', now)
  redis.call('PEXPIRE', KEYS[1], ARGV[3])
end
return math.floor(rate - added / 2 + 0.5) -- halfway up the step
