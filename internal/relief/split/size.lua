-- Counts the members of a part that a move has frozen.
--
-- KEYS    the part's guard, and its data when frozen
-- ARGV    the guard's text, and the command that counts
-- Result  0 if the guard differs, or else an array of the count alone

if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return { redis.call(ARGV[2], KEYS[2]) }
