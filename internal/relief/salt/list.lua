-- Lists new parts in a counter's layout.
--
-- KEYS    the counter, and its layout
-- ARGV    how many parts the caller found listed, then the field of each new one
-- Result  1, or 0 if the layout is on hold or has changed, or the counter is
--         missing or has an expiry

local fields = redis.call('HGETALL', KEYS[2])
local listed = 0
for i = 1, #fields, 2 do
  if fields[i] == 'hold' or (fields[i] == 'format' and fields[i + 1] ~= '1') then return 0 end
  if string.sub(fields[i], 1, 7) == 'source:' then listed = listed + 1 end
end
if listed ~= tonumber(ARGV[1]) or redis.call('PTTL', KEYS[1]) ~= -1 then return 0 end

if listed == 0 then redis.call('HSET', KEYS[2], 'format', '1', 'folded_at', '0') end
for i = 2, #ARGV do redis.call('HSET', KEYS[2], ARGV[i], '0 0 0') end
return 1
