-- The list starts with a name of its own, so that a node can tell when it has begun again. A part
-- may stand in it twice. `wants` is false where nobody will read the reply.
local log, keep, wants = KEYS[1], tonumber(ARGV[4]), tonumber(ARGV[2]) >= 0
if #ARGV > 6 then
  if redis.call('LLEN', log) > 40000 then redis.call('DEL', log) end
  if redis.call('EXISTS', log) == 0 then redis.call('RPUSH', log, ARGV[3]) end
  for i = 7, #ARGV do redis.call('RPUSH', log, ARGV[i]) end
  if redis.call('PTTL', log) < keep then redis.call('PEXPIRE', log, keep) end
  redis.call('PUBLISH', ARGV[5], '')
end
if ARGV[6] ~= '' then
  redis.call('SET', KEYS[2], ARGV[6], 'PX', keep)
  redis.call('PUBLISH', ARGV[5], ARGV[6])
end
if not wants then return 0 end
local epoch = redis.call('LINDEX', log, 0) or ''
local read = epoch == ARGV[1] and tonumber(ARGV[2]) or 0
return {epoch, read, redis.call('LRANGE', log, read + 1, -1), redis.call('GET', KEYS[2]) or ''}
