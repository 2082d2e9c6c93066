-- Deletes the litter of a write that went to the wrong name.
--
-- KEYS    the part's guard, its data when open, recording and frozen, and its written members
-- Result  1

local state = string.match(redis.call('GET', KEYS[1]) or '', '^%a+')
if state ~= 'open' then redis.call('UNLINK', KEYS[2]) end
if state ~= 'recording' then redis.call('UNLINK', KEYS[3]) end
if state ~= 'recording' and state ~= 'frozen' then redis.call('UNLINK', KEYS[5]) end
return 1
