-- Makes a plain collection the only part of a split one.
--
-- KEYS    the key, its hold, the part's guard, and the part's data when open
-- ARGV    the type that the caller saw, the marker, and the guard's text
-- Result  1, or 0 if the key has changed, has an expiry, or is held

if redis.call('TYPE', KEYS[1]).ok ~= ARGV[1] or redis.call('PTTL', KEYS[1]) ~= -1 or redis.call('EXISTS', KEYS[2]) == 1 then
  return 0
end
-- A script isn't rolled back, so first be sure that heatsink's user may write the marker.
redis.call('SET', KEYS[1], '', 'NX')
redis.call('SET', KEYS[3], ARGV[3])
redis.call('RENAME', KEYS[1], KEYS[4])
redis.call('SET', KEYS[1], ARGV[2])
return 1
