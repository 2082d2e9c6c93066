-- Changes a part's state, and renames its data to match.
--
-- KEYS    the part's guard, its data when open, recording and frozen, and its written members
-- ARGV    the state, and the claim that asks for it
-- Result  1, or 0 if a later claim has been here, or -1 if the guard is missing

local state, claim = string.match(redis.call('GET', KEYS[1]) or '', '^(%a+) (%d+)$')
if not state then return -1 end
local to = ARGV[1]
if to == 'frozen' then
  if state ~= 'recording' or claim ~= ARGV[2] then return 0 end
elseif tonumber(claim) >= tonumber(ARGV[2]) then
  return 0
end

local data = { open = KEYS[2], recording = KEYS[3], frozen = KEYS[4] }
redis.call('RENAME', KEYS[1], KEYS[1]) -- a full Redis refuses only a first write that can grow
if to ~= 'frozen' then redis.call('UNLINK', KEYS[5]) end
if state ~= to then
  redis.call('UNLINK', data[to]) -- litter
  if redis.call('EXISTS', data[state]) == 1 then redis.call('RENAME', data[state], data[to]) end
end
redis.call('SET', KEYS[1], to .. ' ' .. ARGV[2])
return 1
