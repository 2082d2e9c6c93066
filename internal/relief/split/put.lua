-- Writes a batch of members to a part that a move is filling, and changes its guard. So the
-- next batch is refused if a failover has lost this one.
--
-- KEYS    the part's guard, and its data when frozen
-- ARGV    the guard's text, its next text, and then any command, with its arguments after the key
-- Result  1, or 0 if the guard differs

if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
for i = 4, #ARGV, 1000 do -- unpack takes only so many
  redis.call(ARGV[3], KEYS[2], unpack(ARGV, i, math.min(i + 999, #ARGV)))
end
redis.call('SET', KEYS[1], ARGV[2])
return 1
