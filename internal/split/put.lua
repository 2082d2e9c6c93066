-- Writes a batch of members to a part that a move is filling.
--
-- KEYS    the part's guard, and its data when open
-- ARGV    the guard's text, a command, and that command's arguments after the key
-- Result  1, or 0 if the guard differs

if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
for i = 3, #ARGV, 1000 do -- unpack takes only so many
  redis.call(ARGV[2], KEYS[2], unpack(ARGV, i, math.min(i + 999, #ARGV)))
end
return 1
