-- Notes that node ARGV[2] lives, in the sorted set KEYS[1]. Gives the number of live nodes, and the
-- times of this beat and of the node's last, by which it tells a Redis that has lost writes.
local nodes, SILENCE, DAY = KEYS[1], 5000, 86400000
local last = tonumber(redis.call('ZSCORE', nodes, ARGV[2])) or 0
redis.call('ZADD', nodes, now, ARGV[2])
redis.call('ZREMRANGEBYSCORE', nodes, 0, now - SILENCE)
redis.call('PEXPIRE', nodes, DAY)
return { redis.call('ZCARD', nodes), now, last }
