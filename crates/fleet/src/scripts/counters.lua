-- Rates. Each key has an order in ARGV: a run of steps, which `counters.rs` writes.
-- The arithmetic is that of crates/limits, and a test holds the two together.
--
-- Each call makes every function anew, and a cell for each outer local that one uses, and Redis
-- pauses to collect them. So state travels in one table, and rare functions are made when needed.
local NONE, BUCKET, FIXED, SLIDING, LEAKY = 0, 1, 2, 3, 4
local MOST, MOST_SLIDING = 2 ^ 32 - 1, 2 ^ 30 - 1

-- The counter in hand. `at` is when a bucket was last drained, a fixed window first charged, or
-- a sliding one last charged. A count with no rule yet is a fixed window of schedule 0.
local c = {
  form = NONE, used = 0, at = 0, born = 0, expires = 0, asked = 0, restored = 0, changed = false,
  parts = 0, count = 0, period = 0, schedule = 0, ends = 0, earlier = false,
}

-- The quotient and remainder of a * b / d, where a * b may be beyond a double's 53 bits.
local function scale(a, b, d)
  local high, low = math.floor(b / 65536), b % 65536
  local rest = a % d
  local carry = (rest * high) % d
  local tail = carry * 65536 + rest * low
  return math.floor(a / d) * b + (rest * high - carry) / d * 65536 + math.floor(tail / d), tail % d
end

-- A bucket's tick in milliseconds, and the parts in a token.
local function pace(length)
  local tick = length > MOST and 8 or 1
  return tick, math.floor(length / tick)
end

local function slice(moment)
  return math.floor(moment * 10 / c.period)
end

local function drain()
  if c.form == BUCKET and now > c.at then
    local tick, token = pace(c.period)
    local whole, rest = scale(math.floor(now / tick) - math.floor(c.at / tick), c.count, token)
    c.used, c.parts, c.at = c.used - whole, c.parts - rest, now
    if c.parts < 0 then c.used, c.parts = c.used - 1, c.parts + token end
    if c.used < 0 then c.used, c.parts = 0, 0 end
  elseif c.form == FIXED and now >= c.ends then
    c.used = 0
  elseif c.form == SLIDING then
    local begun = now >= c.at + c.period and 11 or slice(now) - slice(c.at)
    for age = math.max(11 - begun, 1), 10 do
      c.used, c.earlier[age] = c.used - c.earlier[age], 0
    end
    if begun == 11 then c.used = 0 end
  end
end

local function latest_slice()
  local latest = c.used
  for age = 1, 10 do latest = latest - c.earlier[age] end
  return latest
end

-- When all that is in use will have come back. For a bucket it may be a little late.
local function empty_at()
  if c.form == BUCKET then
    local tick, token = pace(c.period)
    return c.at + (math.ceil((c.used * token + c.parts) / c.count * (1 + 1e-12)) + 1) * tick
  end
  return c.form == FIXED and c.ends or c.at + c.period
end

local function charge(units, moment)
  if units <= 0 then return end
  if c.form == SLIDING then
    local begun = math.min(slice(now) - slice(c.at), 11)
    if begun > 0 then
      local latest = latest_slice()
      for age = 10, 1, -1 do
        c.earlier[age] = age == begun and latest or c.earlier[age - begun] or 0
      end
    end
    c.at = math.max(c.at, moment)
  end
  c.used, c.changed = math.min(c.used + units, c.form == SLIDING and MOST_SLIDING or MOST), true
end

-- Moves the counter to a rule's settings, keeping what is in use.
local function adopt(new_form, new_count, new_period, new_schedule, first_end, length)
  local bare = c.form == FIXED and c.used > 0 and c.ends - now
  if new_form == FIXED then
    if c.form == FIXED and c.schedule == new_schedule and now < c.ends then return end
    c.at, c.schedule, c.ends = now, new_schedule, first_end
    if c.ends <= now then c.ends = c.ends + (math.floor((now - c.ends) / length) + 1) * length end
  elseif c.form == SLIDING then
    if c.period == new_period then return end
    -- Puts each slice's count in the slice of another period that holds its last moment. Were it all
    -- counted as spent now, nodes that differ in the period would never let any of it go.
    local counts, newest = { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }, math.floor(c.at * 10 / new_period)
    for age = 1, 10 do
      local later = newest - math.floor((math.ceil((slice(c.at) - age + 1) * c.period / 10) - 1) * 10 / new_period)
      if later > 10 then c.used = c.used - c.earlier[age] end
      if counts[later] then counts[later] = counts[later] + c.earlier[age] end
    end
    c.period, c.earlier = new_period, counts
    drain()
  elseif new_form == SLIDING then
    c.used, c.period, c.earlier = math.min(c.used, MOST_SLIDING), new_period, { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }
    c.at = bare and math.max(now - math.max(c.period - bare, 0), 0) or now
  elseif c.form == BUCKET then
    if c.count == new_count and c.period == new_period then return end
    local _, old = pace(c.period)
    local _, token = pace(new_period)
    local whole, rest = scale(c.parts, token, old)
    c.parts = rest > 0 and whole + 1 or whole
    if c.parts == token then c.used, c.parts = math.min(c.used + 1, MOST), 0 end
    c.count, c.period = new_count, new_period
  else
    c.at, c.parts, c.count, c.period = now, 0, new_count, new_period
    if bare then
      local tick, token = pace(c.period)
      local whole, rest = scale(math.floor(bare / tick), c.count, token)
      if whole < c.used then c.used, c.parts = whole, rest end
    end
  end
  c.changed, c.form = c.changed or c.form ~= NONE, new_form
end

-- How many of `times` requests fit, and the room that there was.
local function fitting(rule_form, capacity, cost, times)
  local room = capacity - c.used - (c.form == BUCKET and c.parts > 0 and 1 or 0)
  local most = math.floor(room / cost)
  if rule_form == LEAKY then
    local EARLY, tick, token = 2, pace(c.period)
    room = math.floor(EARLY / tick) * c.count - c.used * token - c.parts
    most = math.floor(room / (cost * token)) + 1
  end
  return room < 0 and 0 or cost == 0 and times or math.min(times, most), room
end

-- Gives the requests granted, the units leased, the lease's life, and where the next step is.
local function take(order, from)
  local rule_form, new_count, new_period, capacity, new_schedule, first_end, length,
    cost, times, wanted, life, nodes, forced, humble, after = struct.unpack('<BI4I5I4I4I5I5I4I4I4BI2BB', order, from)
  if humble == 1 and c.used > 0 and empty_at() - now > new_period
    and (c.form == FIXED and c.schedule ~= new_schedule and c.ends - c.at
      or c.form ~= FIXED and c.period or 0) > new_period then
    return MOST, 0, 0, after
  end
  adopt(rule_form == LEAKY and BUCKET or rule_form, new_count, new_period, new_schedule, first_end, length)

  local granted, room = fitting(rule_form, capacity, cost, times)
  local leased = 0
  if forced == 1 then
    granted = times
  elseif wanted > 0 and granted == times then
    -- A lease is spent within the window, or the slice, that it is charged to.
    if c.form == FIXED then life = math.min(life, c.ends - now) end
    if c.form == SLIDING then life = math.min(life, math.ceil((slice(now) + 1) * c.period / 10) - now) end
    -- The last of a count is handed out singly, but not what a bucket soon refills.
    local left = room - granted * cost
    local spare = math.max(left / 2, c.form == BUCKET and c.count * life / c.period / 10 or 0)
    leased = life > 1 and math.min(wanted, left, math.floor(spare / nodes)) or 0
  end
  charge(granted * cost + leased, leased > 0 and now + life - 1 or now)
  if granted > 0 then c.asked = now end
  return granted, leased, life, after
end

-- Takes any other step, and gives where the next is.
local function amend(step, order, from)
  local RESTORE, REFUND, OWE = 2, 3, 4

  local function refund(units, paid_at)
    if c.form == SLIDING then
      local age = math.max(slice(c.at) - slice(paid_at), 0)
      units = math.min(units, age == 0 and latest_slice() or c.earlier[age] or 0)
      if c.earlier[age] then c.earlier[age] = c.earlier[age] - units end
    elseif c.form == NONE or c.form == FIXED and paid_at < c.at then
      return
    elseif units > c.used then
      units, c.parts = c.used, 0
    end
    c.used, c.changed = c.used - units, true
  end

  -- As much of `units` as would still be in use, had they all come back by `ending`.
  local function surviving(units, ending)
    if ending <= now then return 0 end
    if c.form == NONE or c.form == FIXED and c.ends <= now then
      c.form, c.used, c.at, c.schedule, c.ends = FIXED, 0, now, 0, ending
    elseif c.form == FIXED and c.schedule == 0 then
      c.ends = math.max(c.ends, ending)
    elseif c.form == BUCKET then
      return math.min(units, math.ceil((ending - now) / c.period * c.count))
    end
    return units
  end

  -- A counter that is younger than a report has been lost, and one whose last grant is older has
  -- come back from a snapshot or a replica. The greatest report stands.
  local function restore(units, granted_at, ending)
    if c.born > granted_at and units > c.restored then
      units = surviving(units, ending)
      charge(units - c.restored, now)
      c.restored = math.max(c.restored, units)
    elseif math.max(c.born, c.asked) < granted_at then
      units = surviving(units, ending)
      charge(units - c.used, now)
      c.asked = granted_at
    end
  end

  local units, first, second, doubt
  units, first, second, doubt, from = struct.unpack('<I4I5I5I4', order, from + 1)
  if step == RESTORE then
    restore(units, first, second)
  elseif step == REFUND then
    refund(units, first)
  elseif step == OWE then
    -- What is in doubt is charged only if surely no call has been, since it was sent.
    charge(surviving(c.asked < first and units or units - doubt, second), now)
  elseif c.form ~= NONE then
    c.used, c.parts, c.earlier, c.changed = 0, 0, { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }, true
  end
  return from
end

local function read(value)
  c.changed = false
  -- What something else has put under a counter's name is written over.
  local form = type(value) == 'string' and string.byte(value)
  if not (form == BUCKET and #value == 42 or form == FIXED and #value == 38 or form == SLIDING and #value == 74) then
    c.form, c.used, c.born, c.expires, c.asked, c.restored = NONE, 0, now, 0, 0, 0
    return
  end
  c.form, c.used, c.at, c.born, c.expires, c.asked, c.restored = struct.unpack('<BI4I5I5I5I5I4', value)
  if c.form == BUCKET then
    c.parts, c.count, c.period = struct.unpack('<I4I4I5', value, 30)
  elseif c.form == FIXED then
    c.schedule, c.ends = struct.unpack('<I4I5', value, 30)
  else
    c.period, c.earlier = struct.unpack('<I5', value, 30), { struct.unpack('<I4I4I4I4I4I4I4I4I4I4', value, 35) }
    c.earlier[11] = nil
  end
  drain()
end

local function written()
  if c.form == BUCKET then
    return struct.pack('<BI4I5I5I5I5I4I4I4I5',
      c.form, c.used, c.at, c.born, c.expires, c.asked, c.restored, c.parts, c.count, c.period)
  elseif c.form == FIXED then
    return struct.pack('<BI4I5I5I5I5I4I4I5',
      c.form, c.used, c.at, c.born, c.expires, c.asked, c.restored, c.schedule, c.ends)
  elseif c.form == SLIDING then
    local e = c.earlier
    return struct.pack('<BI4I5I5I5I5I4I5I4I4I4I4I4I4I4I4I4I4',
      c.form, c.used, c.at, c.born, c.expires, c.asked, c.restored,
      c.period, e[1], e[2], e[3], e[4], e[5], e[6], e[7], e[8], e[9], e[10])
  end
  return '\0'
end

local TAKE, LATEST = 1, 2 ^ 40 - 1
local replies = { struct.pack('<I5', now) }
for index, key in ipairs(KEYS) do
  read(redis.pcall('GET', key))
  local order, from, granted, leased, life = ARGV[index + 1], 1, 0, 0, 0
  while from <= #order do
    local step = string.byte(order, from)
    if step == TAKE then
      granted, leased, life, from = take(order, from + 1)
    else
      from = amend(step, order, from)
    end
  end

  if c.changed then
    -- The expiry never comes nearer, or a node would take the early end for a loss.
    c.expires = math.min(math.max(c.expires, empty_at(), now + 1), LATEST)
  end
  local value = written()
  if c.changed then redis.call('SET', key, value, 'PXAT', string.format('%d', c.expires + EPOCH)) end
  replies[2 * index], replies[2 * index + 1] = struct.pack('<I4I4B', granted, leased, life), value
end
return table.concat(replies)
