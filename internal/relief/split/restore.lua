-- Makes the only part of a split collection the plain key again.
--
-- KEYS    the part's guard, its data when open, recording and frozen, its written
--         members, and the key
-- ARGV    the marker that the caller saw
-- Result  1, or 0 if the marker has changed, or -1 if the guard is missing

if redis.call('TYPE', KEYS[6]).ok ~= 'string' or redis.call('GET', KEYS[6]) ~= ARGV[1] then return 0 end
local state = string.match(redis.call('GET', KEYS[1]) or '', '^%a+')
if not state then return -1 end

local data = ({ open = KEYS[2], recording = KEYS[3], frozen = KEYS[4] })[state]
if redis.call('EXISTS', data) == 1 then
  redis.call('RENAME', data, KEYS[6])
else
  redis.call('UNLINK', KEYS[6])
end
redis.call('UNLINK', KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5])
return 1
