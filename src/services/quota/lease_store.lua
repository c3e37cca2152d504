-- KEYS: the roster; the account's minute and leases; its day; its month.
-- ARGV: the holder; the account's name; then a lease_report, number by number.
--
-- A period's spend is max(floor, known) + fresh. `fresh` is what this copy of the hash was the
-- first to be told. `known` is what nodes say they had told before, and `floor` the highest total
-- that one had seen. So after Valkey has lost it, all of it comes back, in any order, and none
-- counts twice; that of a node which is away, as far as the others had heard. A report whose answer
-- was lost with it counts as told, as others may have seen it; but as new, once its node has
-- restarted, which errs on the side of the limit.
--
-- A node may go on using what it kept, so a lease is never cut here: the others are asked to give
-- theirs back.
local process, node, channel, name = unpack(ARGV, 1, 4)
local at = 4
local function take(count)
  local list = {}
  for i = 1, count do list[i] = tonumber(ARGV[at + i]) end
  at = at + count
  return list
end
local day, monthly = unpack(take(2))
local limits, spend_limits, added, at_least, own = take(3), take(2), take(2), take(2), take(3)
local spent, told, sent, seen = take(2), take(2), take(2), take(2)
local kept, block, need, least, most = take(4), take(4), take(4), take(4), take(4)
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local stored = redis.call('GET', KEYS[2])
local a = stored and cmsgpack.unpack(stored)
  or {at = now, rates = {0, 0}, levels = {0, 0}, nodes = {}}
local before = a.nodes[process] or {0, 0, 0, 0, 0, 0, 0}
local changed = before[5] ~= own[1] or before[6] ~= own[2] or before[7] ~= own[3]
local free = {}
for k = 1, 2 do
  local level = math.max(a.levels[k] - math.max(now - a.at, 0) * a.rates[k] / 6e4, 0)
  a.levels[k] = math.max(level + added[k], at_least[k], 0)
  changed = changed or a.levels[k] ~= level
  if limits[k] >= 0 then
    a.rates[k] = limits[k]
    free[k] = math.floor(limits[k] - a.levels[k] / 1000 + 1e-6)
  end
end
a.at, a.nodes[process] = now, nil
local others = {0, 0, 0, 0, 0, 0, 0} -- four leases, calls, money and tokens held
for other, figures in pairs(a.nodes) do
  if tonumber(redis.call('ZSCORE', KEYS[1], other) or 0) * 1000 > now then
    for k = 1, #figures do others[k] = others[k] + figures[k] end
  else a.nodes[other] = nil end
end
local in_flight, held = others[5] + own[1], others[6] + own[2]
local held_tokens = others[7] + own[3]
if free[2] then free[2] = free[2] - held_tokens end
if limits[3] >= 0 then free[3] = limits[3] - in_flight end
local totals, recorded = {}, {}
for p = 1, 2 do
  local f = redis.call('HMGET', KEYS[2 + p], 'floor', 'known', 'fresh', node, 'monthly')
  if not f[4] then told[p] = math.max(told[p], sent[p]) end
  for i = 1, 5 do f[i] = tonumber(f[i] or 0) end
  monthly = math.max(monthly, f[5])
  local floor, known = math.max(f[1], seen[p] - f[3]), f[2] + math.max(told[p] - f[4], 0)
  local fresh = f[3] + math.max(spent[p] - math.max(f[4], told[p]), 0)
  totals[p], recorded[p] = math.max(floor, known) + fresh, math.max(f[4], spent[p])
  if recorded[p] > f[4] or totals[p] > math.max(f[1], f[2]) + f[3]
    or totals[p] > 0 and monthly > f[5] then
    changed = true
    redis.call('HSET', KEYS[2 + p], 'floor', floor, 'known', known, 'fresh', fresh,
      node, recorded[p], 'monthly', monthly)
    redis.call('EXPIRE', KEYS[2 + p], (p == 1 and 2 or 33) * 86400)
  end
  if spend_limits[p] >= 0 then
    free[4] = math.min(free[4] or math.huge, spend_limits[p] - totals[p] - held)
  end
end
local granted, mine, recall = {}, {0, 0, 0, 0, own[1], own[2], own[3]}, 0
for k = 1, 4 do
  local open = free[k] and free[k] - others[k] or 0
  mine[k] = open < least[k] and kept[k]
    or math.max(math.min(open, need[k] + block[k]), kept[k], most[k])
  granted[k] = mine[k] - kept[k]
  if free[k] and mine[k] < need[k] and others[k] + (k > 1 and others[5] or 0) > 0 then
    recall = 1
  end
end
if math.max(unpack(mine)) > 0 then a.nodes[process] = mine end
if stored or next(a.nodes) or a.levels[1] + a.levels[2] > 0 then
  redis.call('SET', KEYS[2], cmsgpack.pack(a), 'EX', 7200)
end
local news = string.format('%s' .. string.rep(' %.0f', 13) .. ' ', process, recall, now, day,
  monthly, a.rates[1], a.rates[2], math.floor(a.levels[1]), math.floor(a.levels[2]), in_flight,
  held, held_tokens, math.min(totals[1], 2e18), math.min(totals[2], 2e18)) .. name
if changed or recall == 1 then redis.call('PUBLISH', channel, news) end
return {news, recorded, granted}
