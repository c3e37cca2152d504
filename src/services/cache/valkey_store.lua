-- ARGV starts with a command, the prefix of the keys, a bucket's name and an entry's key.
-- A bucket is a hash of its entries, each after the time that it was made, and a sorted set of when
-- they expire. So it can be dropped in one step.
local command, prefix, bucket, field = unpack(ARGV, 1, 4)
local lock = prefix .. 'flight:' .. field

if command == 'lead' then -- then: a token, and how long to lead. '-' is VALKEY_STORE_NO_LEADER
  local token, lead_ms = ARGV[5], ARGV[6]
  if (redis.call('GET', lock) or token) ~= token then return 0 end
  if lead_ms == '0' then return redis.call('DEL', lock) end
  if lead_ms == '-1' then token, lead_ms = '-', 1000 end
  return redis.call('SET', lock, token, 'PX', lead_ms)
end

local time = redis.call('TIME')
local now_us = time[1] * 1e6 + time[2]
local now = math.floor(now_us / 1000)
local function entries(b) return prefix .. 'entries:' .. b end
local function expiry(b) return prefix .. 'expiry:' .. b end
local function is_alive(k) return tonumber(redis.call('ZSCORE', expiry(bucket), k) or 0) > now end
local tenant, workflow = bucket:match('^(.*)\n(.*)$')
local function invalidated_at()
  local void, latest = prefix .. 'void:', 0
  local times = redis.call('MGET', void .. bucket, void .. tenant .. '\n',
                           void .. '\n' .. workflow, void .. '\n')
  for i = 1, 4 do latest = math.max(latest, tonumber(times[i] or 0)) end
  return latest
end

if command == 'look' then -- then: a token, how long to lead, the two ages, and the entries' keys
  local token, leader = ARGV[5], ''
  local found, all_fresh, room = {}, true, 16 * 2 ^ 20 + 4096
  for i = 9, #ARGV do
    local value = room > 0 and is_alive(ARGV[i]) and redis.call('HGET', entries(bucket), ARGV[i])
    local age = value and now - value:sub(1, 13) or math.huge
    all_fresh = all_fresh and age < tonumber(ARGV[7])
    found[i - 8] = age < tonumber(ARGV[8]) and value or ''
    room = room - #found[i - 8]
  end
  if token ~= '' and not all_fresh then
    redis.call('SET', lock, token, 'NX', 'PX', ARGV[6])
    leader = redis.call('GET', lock)
    if leader ~= token and leader ~= '-' then found = {} end
  end
  return {now_us, leader, found, all_fresh and 0 or invalidated_at()}
end

local sizes, ends, total, overhead = prefix .. 'sizes', prefix .. 'ends', prefix .. 'bytes', 256
local function count(b, bytes)
  redis.call('ZINCRBY', sizes, bytes, b)
  redis.call('INCRBY', total, bytes)
end
local function drop_bucket(b)
  local bytes = redis.call('ZSCORE', sizes, b)
  if bytes then redis.call('DECRBY', total, bytes) end
  redis.call('ZREM', sizes, b)
  redis.call('ZREM', ends, b)
  redis.call('UNLINK', entries(b), expiry(b))
end
local function drop(b, key)
  local size = redis.call('HSTRLEN', entries(b), key)
  redis.call('HDEL', entries(b), key)
  redis.call('ZREM', expiry(b), key)
  if redis.call('EXISTS', entries(b), expiry(b)) < 2 then drop_bucket(b)
  elseif size > 0 then count(b, -size - overhead) end
end

if command == 'remove' then
  local was_alive = is_alive(field)
  drop(bucket, field)
  return was_alive and 1 or 0
end

if command == 'invalidate' then -- the bucket is a pattern, and the key a cursor. Then: the channel
  if field == '0' then
    redis.call('SET', prefix .. 'void:' .. bucket, now_us, 'EX', 3600)
    redis.call('PUBLISH', ARGV[5], bucket)
  end
  local step, removed = {'0', {bucket}}, 0
  if tenant == '' or workflow == '' then step = redis.call('ZSCAN', sizes, field, 'COUNT', 500) end
  for i = 1, #step[2], 2 do
    local b = step[2][i]
    local t, w = b:match('^(.*)\n(.*)$')
    if (tenant == '' or t == tenant) and (workflow == '' or w == workflow) then
      removed = removed + redis.call('ZCOUNT', expiry(b), now + 1, '+inf')
      drop_bucket(b)
    end
  end
  return {step[1], removed}
end

-- 'put'. Then: the entry's bytes, its life, the limit, and when its maker had asked.
local bytes, life, limit, asked = ARGV[5], tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8])
if asked >= 0 and (asked < now_us - 3600e6 or invalidated_at() >= asked) then return 0 end
drop(bucket, field)
local function expired(k) return ipairs(redis.call('ZRANGEBYSCORE', k, 0, now, 'LIMIT', 0, 4)) end
for _, b in expired(ends) do drop_bucket(b) end
for _, old in expired(expiry(bucket)) do drop(bucket, old) end
local size = 13 + #bytes + overhead
if size > limit then return 0 end
redis.call('HSET', entries(bucket), field, string.format('%013.0f', now) .. bytes)
redis.call('ZADD', expiry(bucket), now + life, field)
count(bucket, size)
local function last_of(key) return redis.call('ZRANGE', key, -1, -1, 'WITHSCORES') end
local bucket_end = last_of(expiry(bucket))[2]
redis.call('ZADD', ends, bucket_end, bucket)
redis.call('PEXPIREAT', entries(bucket), bucket_end)
redis.call('PEXPIREAT', expiry(bucket), bucket_end)
local all_end = last_of(ends)[2]
for _, key in ipairs({sizes, ends, total}) do redis.call('PEXPIREAT', key, all_end) end
for _ = 1, 2000 do
  if tonumber(redis.call('GET', total) or 0) <= limit then break end
  local largest = last_of(sizes)[1]
  if not largest then redis.call('DEL', total) break end
  drop(largest, redis.call('ZRANGE', expiry(largest), 0, 0)[1] or '')
end
return redis.call('HEXISTS', entries(bucket), field)
