-- Closes a part: its totals move to members that no write names.
--
-- KEYS    the part
-- Result  1

local up = redis.call('ZSCORE', KEYS[1], 'up')
if up then
  redis.call('ZADD', KEYS[1], up, 'final-up', redis.call('ZSCORE', KEYS[1], 'down'), 'final-down')
  redis.call('ZREM', KEYS[1], 'up', 'down')
end
return 1
