-- Reads a batch of members for a move: the next of a scan, or some that were written.
--
-- KEYS    the part's guard, its data, and its written members
-- ARGV    the guard's text, the type, about how many, and a cursor or nothing
-- Result  0 if the guard differs. Otherwise the next cursor, or how many written ones
--         remain; then each member, and its value or nil if it has been removed

if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
local kind, result = ARGV[2], {}
local function add(member, value)
  result[#result + 1] = member
  result[#result + 1] = value
end

if ARGV[4] ~= '' then
  local page = redis.call(({ set = 'SSCAN', hash = 'HSCAN', zset = 'ZSCAN' })[kind], KEYS[2], ARGV[4], 'COUNT', ARGV[3])
  result[1] = page[1]
  for i = 1, #page[2], kind == 'set' and 1 or 2 do
    add(page[2][i], kind == 'set' and '' or page[2][i + 1])
  end
else
  local members = redis.call('SPOP', KEYS[3], ARGV[3])
  result[1] = tostring(redis.call('SCARD', KEYS[3]))
  for _, member in ipairs(members) do
    if kind == 'set' then
      add(member, redis.call('SISMEMBER', KEYS[2], member) == 1 and '')
    else
      add(member, redis.call(kind == 'hash' and 'HGET' or 'ZSCORE', KEYS[2], member))
    end
  end
end

if kind == 'hash' then
  for i = 2, #result, 2 do
    local expiry = redis.pcall('HPTTL', KEYS[2], 'FIELDS', 1, result[i])
    if expiry.err and string.find(expiry.err, 'Unknown') then break end -- this server has no such thing
    if expiry.err then return expiry end
    if expiry[1] >= 0 then return redis.error_reply('ERR a field has an expiry, which a copy would lose') end
  end
end
return result
