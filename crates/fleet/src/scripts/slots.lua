-- Slots. Each key is a hash of what each worker holds and until when, with the total.
-- ARGV[2] names the worker, and each key has an order after that. A worker says how many it holds,
-- not how many it gives back, so an order that is lost or repeated does no harm.
local pack, unpack = struct.pack, struct.unpack
local LIFE, BETWEEN_SWEEPS, UNCHANGED = 10000, 1000, 2 ^ 32 - 1
local worker, replies = ARGV[2], {}

-- Drops the workers that have died, and gives the total of the rest.
local function sweep(key)
  local fields, total = redis.call('HGETALL', key), 0
  for at = 1, #fields, 2 do
    local count, ends = unpack('<I4I5', fields[at + 1])
    if fields[at] ~= 'total' and ends > now then
      total = total + count
    else
      redis.call('HDEL', key, fields[at])
    end
  end
  return total
end

for index, key in ipairs(KEYS) do
  local held, cost, times, max = unpack('<I4I4I4I4', ARGV[index + 2])
  local found = redis.pcall('HMGET', key, 'total', worker)
  if found.err and not string.find(found.err, 'WRONGTYPE') then return found end
  if found.err then redis.call('DEL', key) end
  local total, due, before, ends = 0, now + BETWEEN_SWEEPS, 0, 0
  if found[1] then total, due = unpack('<I4I5', found[1]) end
  if found[2] then before, ends = unpack('<I4I5', found[2]) end
  if due <= now then
    total, due, before = sweep(key), now + BETWEEN_SWEEPS, ends > now and before or 0
  end
  if held == UNCHANGED then held = before end

  local others = math.max(total - before, 0)
  local room = max - others - held
  local granted = room < 0 and 0 or cost == 0 and times or math.min(times, math.floor(room / cost))
  held = held + granted * cost
  total = math.min(others + held, UNCHANGED)
  if held > 0 then
    redis.call('HSET', key, 'total', pack('<I4I5', total, due), worker, pack('<I4I5', held, now + LIFE))
    redis.call('PEXPIRE', key, LIFE)
  elseif total > 0 then
    redis.call('HSET', key, 'total', pack('<I4I5', total, due))
    redis.call('HDEL', key, worker)
  elseif found[1] then
    redis.call('DEL', key)
  end
  replies[index] = pack('<I4I4', granted, total)
end
return table.concat(replies)
