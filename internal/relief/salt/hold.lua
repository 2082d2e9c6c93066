-- Stops a layout from being widened.
--
-- KEYS    the layout
-- Result  1

if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('HSET', KEYS[1], 'hold', '1') end
return 1
