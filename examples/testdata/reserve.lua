-- Moves ARGV[1] seats from the free count in KEYS[1] to the held count in KEYS[2].
-- Every read and check comes before the first write.
local want = tonumber(ARGV[1])
local free = tonumber(redis.call('GET', KEYS[1]) or 0)
local held = tonumber(redis.call('GET', KEYS[2]) or 0)
if free < want then
  return redis.error_reply('SOLDOUT not enough seats')
end
free, held = free - want, held + want
redis.call('SET', KEYS[1], free)
redis.call('SET', KEYS[2], held)
return free
