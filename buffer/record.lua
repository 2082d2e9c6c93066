-- Creates the record of a deferred source, unless it exists.
--
-- KEYS    the counter, and the hash for the record. The counter is named so that
--         a slot that is migrating refuses the script.
-- ARGV    the record's field, and how many ms the hash may live
-- Result  1

if redis.call('EXISTS', KEYS[2]) == 0 then
  redis.call('HSET', KEYS[2], 'format', '1', ARGV[1], '0 0 0')
  redis.call('PEXPIRE', KEYS[2], ARGV[2])
end
return 1
