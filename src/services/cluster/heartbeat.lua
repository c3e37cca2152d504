-- KEYS: the roster, the loads, the secret. ARGV: the process, its life, its loads, its secret, and
-- since when that was the cluster's, or 0. The oldest secret wins, so that a new node which reaches
-- an empty Valkey first does not change it for good.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now)
local is_new = redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
redis.call('HSET', KEYS[2], ARGV[1], ARGV[3])
local secret, own_at = redis.call('HMGET', KEYS[3], 'bytes', 'at'), tonumber(ARGV[5])
local at = tonumber(secret[2] or 0)
if not secret[1] or own_at > 0 and own_at < at then
  secret[1], at = ARGV[4], own_at > 0 and own_at or now
  redis.call('HSET', KEYS[3], 'bytes', secret[1], 'at', at)
end
local all, others = redis.call('HGETALL', KEYS[2]), {}
for i = 1, #all, 2 do
  if not redis.call('ZSCORE', KEYS[1], all[i]) then redis.call('HDEL', KEYS[2], all[i])
  elseif all[i] ~= ARGV[1] then others[#others + 1] = {all[i], all[i + 1]} end
end
for i = 1, 3 do redis.call('EXPIRE', KEYS[i], 33 * 86400) end
return {is_new, secret[1], at, others}
