-- What run_turns.c does in one node's table, for all nodes. KEYS: an answer's or a request's.
-- ARGV: a command; for 'add', also the run, whether a request is expected, and the life in ms.
local command, run, awaits, life = unpack(ARGV)
for i, key in ipairs(KEYS) do
  local old = redis.call('HMGET', key, 'run', 'waiting')
  local waiting = tonumber(old[2]) or 0
  if command == 'find' and old[1] then return {old[1], i - 1} end
  if command == 'answer' and waiting > 0 then redis.call('HINCRBY', key, 'waiting', -1) end
  if command == 'add' then
    if waiting == 0 then redis.call('HSET', key, 'run', run, 'waiting', awaits)
    elseif awaits == '1' and old[1] ~= run then
      redis.call('HSET', key, 'run', 0, 'waiting', waiting + 1)
    end
    if redis.call('PTTL', key) < tonumber(life) then redis.call('PEXPIRE', key, life) end
  end
end
return {}
