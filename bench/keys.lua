-- wrk script: requests for random keys, DEPTH to a write. TEMPLATE takes a key's three bytes.
-- usage: wrk -s keys.lua URL -- TEMPLATE KEYS DEPTH STRIDE
local template, keys, stride, batch

function init(args)
  template, keys, stride, batch = args[1], tonumber(args[2]), tonumber(args[4]), {}
  for i = 1, tonumber(args[3]) do batch[i] = "" end
  math.randomseed(os.time())
end

function request()
  for i = 1, #batch do
    local key = (math.random(keys) - 1) * stride
    batch[i] = template:format(bit.rshift(key, 16), bit.rshift(key, 8) % 256, key % 256)
  end
  return table.concat(batch)
end
