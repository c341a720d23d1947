-- Deletes the key if it holds a value of ours with the token in ARGV[1].
local value = redis.call('GET', KEYS[1])
if value and string.sub(value, 1, 4) == 'sml\1' and string.sub(value, 13, 20) == ARGV[1] then
  return {redis.call('DEL', KEYS[1])}
end
return {0}
