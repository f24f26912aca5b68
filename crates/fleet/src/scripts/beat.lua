-- Notes that node ARGV[2] lives, in the sorted set KEYS[1]. Gives the number of live nodes, and
-- when the set was made, which tells a Redis that has lost its data.
local nodes, SILENCE, DAY = KEYS[1], 5000, 86400000
redis.call('ZADD', nodes, now, ARGV[2])
redis.call('ZREMRANGEBYSCORE', nodes, 0, now - SILENCE)
local born = tonumber(redis.call('ZSCORE', nodes, 'born'))
if not born then
  born = -now
  redis.call('ZADD', nodes, born, 'born')
end
redis.call('PEXPIRE', nodes, DAY)
return { redis.call('ZCARD', nodes) - 1, -born }
