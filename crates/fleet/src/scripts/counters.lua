-- Rates. Each key has an order in ARGV: a run of steps, which `counters.rs` writes.
-- The arithmetic is that of crates/limits, and a test holds the two together.
local pack, unpack, byte = struct.pack, struct.unpack, string.byte
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local NONE, BUCKET, FIXED, SLIDING, LEAKY = 0, 1, 2, 3, 4
local LENGTHS = { 42, 38, 74 }
local MOST, MOST_SLIDING, LATEST, EARLY = 2 ^ 32 - 1, 2 ^ 30 - 1, 2 ^ 40 - 1, 2

-- The counter in hand. `at` is when a bucket was last drained, a fixed window first charged, or
-- a sliding one last charged. A count with no rule yet is a fixed window of schedule 0.
local form, used, at, born, expires, asked, restored
local parts, count, period, schedule, ends, earlier
local changed

-- The quotient and remainder of a * b / c, where a * b may be beyond a double's 53 bits.
local function scale(a, b, c)
  local high, low = floor(b / 65536), b % 65536
  local rest = a % c
  local carry = (rest * high) % c
  local tail = carry * 65536 + rest * low
  return floor(a / c) * b + (rest * high - carry) / c * 65536 + floor(tail / c), tail % c
end

-- A bucket's tick in milliseconds, and the parts in a token.
local function pace(length)
  local tick = length > MOST and 8 or 1
  return tick, floor(length / tick)
end

local function slice(moment)
  return floor(moment * 10 / period)
end

local function drain()
  if form == BUCKET and now > at then
    local tick, token = pace(period)
    local whole, rest = scale(floor(now / tick) - floor(at / tick), count, token)
    used, parts, at = used - whole, parts - rest, now
    if parts < 0 then used, parts = used - 1, parts + token end
    if used < 0 then used, parts = 0, 0 end
  elseif form == FIXED and now >= ends then
    used = 0
  elseif form == SLIDING then
    local begun = now >= at + period and 11 or slice(now) - slice(at)
    for age = max(11 - begun, 1), 10 do
      used, earlier[age] = used - earlier[age], 0
    end
    if begun == 11 then used = 0 end
  end
end

local function latest_slice()
  local latest = used
  for age = 1, 10 do latest = latest - earlier[age] end
  return latest
end

-- When all that is in use will have come back. For a bucket it may be a little late.
local function empty_at()
  if form == BUCKET then
    local tick, token = pace(period)
    return at + (ceil((used * token + parts) / count * (1 + 1e-12)) + 1) * tick
  end
  return form == FIXED and ends or at + period
end

local function charge(units, moment)
  if units <= 0 then return end
  if form == SLIDING then
    local begun = min(slice(now) - slice(at), 11)
    if begun > 0 then
      local latest = latest_slice()
      for age = 10, 1, -1 do
        earlier[age] = age == begun and latest or earlier[age - begun] or 0
      end
    end
    at = max(at, moment)
  end
  used, changed = min(used + units, form == SLIDING and MOST_SLIDING or MOST), true
end

local function refund(units, paid_at)
  if form == SLIDING then
    local age = max(slice(at) - slice(paid_at), 0)
    units = min(units, age == 0 and latest_slice() or earlier[age] or 0)
    if earlier[age] then earlier[age] = earlier[age] - units end
  elseif form == NONE or form == FIXED and paid_at < at then
    return
  elseif units > used then
    units, parts = used, 0
  end
  used, changed = used - units, true
end

-- As much of `units` as would still be in use, had they all come back by `ending`.
local function surviving(units, ending)
  if ending <= now then return 0 end
  if form == NONE or form == FIXED and ends <= now then
    form, used, at, schedule, ends = FIXED, 0, now, 0, ending
  elseif form == FIXED and schedule == 0 then
    ends = max(ends, ending)
  elseif form == BUCKET then
    return min(units, ceil((ending - now) / period * count))
  end
  return units
end

-- A counter that is younger than a report has been lost, and one whose last grant is older has
-- come back from a snapshot or a replica. The greatest report stands.
local function restore(units, granted_at, ending)
  if born > granted_at and units > restored then
    units = surviving(units, ending)
    charge(units - restored, now)
    restored = max(restored, units)
  elseif max(born, asked) < granted_at then
    units = surviving(units, ending)
    charge(units - used, now)
    asked = granted_at
  end
end

-- Puts each slice's count in the slice of another period that holds its last moment. Were it all
-- counted as spent now, nodes that differ in the period would never let any of it go.
local function reslice(new_period)
  local counts, newest = { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }, floor(at * 10 / new_period)
  for age = 1, 10 do
    local later = newest - floor((ceil((slice(at) - age + 1) * period / 10) - 1) * 10 / new_period)
    if later > 10 then used = used - earlier[age] end
    if counts[later] then counts[later] = counts[later] + earlier[age] end
  end
  period, earlier = new_period, counts
  drain()
end

-- Moves the counter to a rule's settings, keeping what is in use.
local function adopt(new_form, new_count, new_period, new_schedule, first_end, length)
  local bare = form == FIXED and used > 0 and ends - now
  if new_form == FIXED then
    if form == FIXED and schedule == new_schedule and now < ends then return end
    at, schedule, ends = now, new_schedule, first_end
    if ends <= now then ends = ends + (floor((now - ends) / length) + 1) * length end
  elseif form == SLIDING then
    if period == new_period then return end
    reslice(new_period)
  elseif new_form == SLIDING then
    used, period, earlier = min(used, MOST_SLIDING), new_period, { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }
    at = bare and max(now - max(period - bare, 0), 0) or now
  elseif form == BUCKET then
    if count == new_count and period == new_period then return end
    local _, old = pace(period)
    local _, token = pace(new_period)
    local whole, rest = scale(parts, token, old)
    parts = rest > 0 and whole + 1 or whole
    if parts == token then used, parts = min(used + 1, MOST), 0 end
    count, period = new_count, new_period
  else
    at, parts, count, period = now, 0, new_count, new_period
    if bare then
      local tick, token = pace(period)
      local whole, rest = scale(floor(bare / tick), count, token)
      if whole < used then used, parts = whole, rest end
    end
  end
  changed, form = changed or form ~= NONE, new_form
end

-- How many of `times` requests fit, and the room that there was.
local function fitting(rule_form, capacity, cost, times)
  local room = capacity - used - (form == BUCKET and parts > 0 and 1 or 0)
  local most = floor(room / cost)
  if rule_form == LEAKY then
    local tick, token = pace(period)
    room = floor(EARLY / tick) * count - used * token - parts
    most = floor(room / (cost * token)) + 1
  end
  return room < 0 and 0 or cost == 0 and times or min(times, most), room
end

-- Gives the requests granted, the units leased, the lease's life, and where the next step is.
local function take(order, from)
  local rule_form, new_count, new_period, capacity, new_schedule, first_end, length,
    cost, times, wanted, life, nodes, forced, humble, after = unpack('<BI4I5I4I4I5I5I4I4I4BI2BB', order, from)
  if humble == 1 and used > 0 and empty_at() - now > new_period
    and (form == FIXED and schedule ~= new_schedule and ends - at or form ~= FIXED and period or 0) > new_period then
    return MOST, 0, 0, after
  end
  adopt(rule_form == LEAKY and BUCKET or rule_form, new_count, new_period, new_schedule, first_end, length)

  local granted, room = fitting(rule_form, capacity, cost, times)
  local leased = 0
  if forced == 1 then
    granted = times
  elseif wanted > 0 and granted == times then
    -- A lease is spent within the window, or the slice, that it is charged to.
    if form == FIXED then life = min(life, ends - now) end
    if form == SLIDING then life = min(life, ceil((slice(now) + 1) * period / 10) - now) end
    -- The last of a count is handed out singly, but not what a bucket soon refills.
    local left = room - granted * cost
    local spare = max(left / 2, form == BUCKET and count * life / period / 10 or 0)
    leased = life > 1 and min(wanted, left, floor(spare / nodes)) or 0
  end
  charge(granted * cost + leased, leased > 0 and now + life - 1 or now)
  if granted > 0 then asked = now end
  return granted, leased, life, after
end

local function read(value)
  changed = false
  -- What something else has put under a counter's name is written over.
  if type(value) ~= 'string' or #value ~= (LENGTHS[byte(value) or NONE] or -1) then
    form, used, born, expires, asked, restored = NONE, 0, now, 0, 0, 0
    return
  end
  form, used, at, born, expires, asked, restored = unpack('<BI4I5I5I5I5I4', value)
  if form == BUCKET then
    parts, count, period = unpack('<I4I4I5', value, 30)
  elseif form == FIXED then
    schedule, ends = unpack('<I4I5', value, 30)
  else
    period, earlier = unpack('<I5', value, 30), { unpack('<I4I4I4I4I4I4I4I4I4I4', value, 35) }
    earlier[11] = nil
  end
  drain()
end

local function written()
  if form == BUCKET then
    return pack('<BI4I5I5I5I5I4I4I4I5', form, used, at, born, expires, asked, restored, parts, count, period)
  elseif form == FIXED then
    return pack('<BI4I5I5I5I5I4I4I5', form, used, at, born, expires, asked, restored, schedule, ends)
  elseif form == SLIDING then
    local e = earlier
    return pack('<BI4I5I5I5I5I4I5I4I4I4I4I4I4I4I4I4I4', form, used, at, born, expires, asked, restored,
      period, e[1], e[2], e[3], e[4], e[5], e[6], e[7], e[8], e[9], e[10])
  end
  return '\0'
end

local TAKE, RESTORE, REFUND, OWE = 1, 2, 3, 4
local replies = { pack('<I5', now) }
for index, key in ipairs(KEYS) do
  read(redis.pcall('GET', key))
  local order, from, granted, leased, life = ARGV[index + 1], 1, 0, 0, 0
  while from <= #order do
    local step = byte(order, from)
    if step == TAKE then
      granted, leased, life, from = take(order, from + 1)
    else
      local units, first, second, doubt
      units, first, second, doubt, from = unpack('<I4I5I5I4', order, from + 1)
      if step == RESTORE then
        restore(units, first, second)
      elseif step == REFUND then
        refund(units, first)
      elseif step == OWE then
        -- What is in doubt is charged only if surely no call has been, since it was sent.
        charge(surviving(asked < first and units or units - doubt, second), now)
      elseif form ~= NONE then
        used, parts, earlier, changed = 0, 0, { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }, true
      end
    end
  end

  if changed then
    -- The expiry never comes nearer, or a node would take the early end for a loss.
    expires = min(max(expires, empty_at(), now + 1), LATEST)
  end
  local value = written()
  if changed then redis.call('SET', key, value, 'PXAT', string.format('%d', expires + EPOCH)) end
  replies[2 * index], replies[2 * index + 1] = pack('<I4I4B', granted, leased, life), value
end
return table.concat(replies)
