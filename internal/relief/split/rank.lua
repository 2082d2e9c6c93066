-- Counts the members of a sorted set on either side of one that it doesn't have.
--
-- KEYS    the sorted set
-- ARGV    the member's score, and its name
-- Result  how many come before it, and how many after

-- Lua's own < follows the locale.
local function less(a, b)
  for i = 1, math.min(#a, #b) do
    local x, y = string.byte(a, i), string.byte(b, i)
    if x ~= y then return x < y end
  end
  return #a < #b
end

local low = redis.call('ZCOUNT', KEYS[1], '-inf', '(' .. ARGV[1])
local high = low + redis.call('ZCOUNT', KEYS[1], ARGV[1], ARGV[1])
while low < high do
  local middle = math.floor((low + high) / 2)
  if less(redis.call('ZRANGE', KEYS[1], middle, middle)[1], ARGV[2]) then low = middle + 1 else high = middle end
end
return { low, redis.call('ZCARD', KEYS[1]) - low }
