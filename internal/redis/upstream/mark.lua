-- Puts a write in a shard's replication stream, and leaves nothing behind.
--
-- KEYS    a key that nothing else uses
-- Result  1

redis.call('DEL', KEYS[1]) -- a full Redis refuses only a first write that can grow
redis.call('SET', KEYS[1], '')
return redis.call('DEL', KEYS[1])
