-- Closes a part whose marker is gone. Its data stays for a while, under its frozen name.
--
-- KEYS    the part's guard, its data when open, recording and frozen, and its written members
-- ARGV    for how many ms
-- Result  1 if it had data, or else 0

local state = string.match(redis.call('GET', KEYS[1]) or '', '^%a+')
if not state then return 0 end
local data = ({ open = KEYS[2], recording = KEYS[3], frozen = KEYS[4] })[state]
if redis.call('EXISTS', data) == 1 then redis.call('RENAME', data, KEYS[4]) end
local kept = redis.call('PEXPIRE', KEYS[4], ARGV[1])
redis.call('UNLINK', KEYS[1], KEYS[2], KEYS[3], KEYS[5])
return kept
