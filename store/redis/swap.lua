-- Compare-and-swap on each key. With no arguments it only reads.
--
-- ARGV has three for each key: the token to expect ('' for no value), the
-- milliseconds to keep the value ('' for ever), and the new token and data.
-- The reply is the header that was written, then a pair for each key that
-- wasn't: its index, and its value or one of these codes.
local absent, foreign, full = 0, 1, 2

local call, sub = redis.pcall, string.sub
local time = redis.call('TIME')
local header = 'sml\1' .. struct.pack('>I4I4', time[1], time[2])
local reply = {header}

local function get(key)
  local value = call('GET', key)
  if type(value) ~= 'table' then
    return value or absent
  elseif sub(value.err, 1, 9) == 'WRONGTYPE' then
    return foreign
  end
  error(value)
end

-- set returns nothing if it wrote, and otherwise what to report.
local function set(key, condition, keep, body)
  local result
  if keep == '' then
    result = call('SET', key, header .. body, condition)
  else
    result = call('SET', key, header .. body, condition, 'PX', keep)
  end
  if result and result.ok then
    return
  elseif result and sub(result.err, 1, 3) ~= 'OOM' then
    error(result)
  end
  -- A full server can still answer for the keys that it has.
  local stored = get(key)
  if result and (stored == absent or condition == 'XX') then
    return full
  end
  return stored
end

for i = 1, #KEYS do
  local key, expect, stored = KEYS[i], ARGV[3 * i - 2], nil
  if expect == '' then
    stored = set(key, 'NX', ARGV[3 * i - 1], ARGV[3 * i])
  else
    stored = get(key)
    if type(stored) == 'string' and sub(stored, 13, 20) == expect and sub(stored, 1, 4) == 'sml\1' then
      stored = set(key, 'XX', ARGV[3 * i - 1], ARGV[3 * i])
    end
  end
  if stored then
    reply[#reply + 1] = i - 1
    reply[#reply + 1] = stored
  end
end
return reply
