-- Takes parts that are closed and folded out of a layout. Once it lists none, the
-- layout is only a hold, and expires.
--
-- KEYS    the layout
-- ARGV    how many ms the hold should last, then the field of each part
-- Result  1

for i = 2, #ARGV do redis.call('HDEL', KEYS[1], ARGV[i]) end
local fields = redis.call('HGETALL', KEYS[1])
for i = 1, #fields, 2 do
  if string.sub(fields[i], 1, 7) == 'source:' then return 1 end
end
if #fields > 0 then
  -- Nothing may be listed in a layout that expires.
  redis.call('HSET', KEYS[1], 'hold', '1')
  redis.call('PEXPIRE', KEYS[1], ARGV[1])
end
return 1
