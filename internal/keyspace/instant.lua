-- Reads keys in one step. ARGV: has deadlines, has field TTLs, then a glob
-- pattern and nothing more, or an empty pattern and the keys.
local deadlines, field_ttls, keys = ARGV[1] == 'true', ARGV[2] == 'true', {}
if ARGV[3] == '' then
  for i = 4, #ARGV do keys[i - 3] = ARGV[i] end
else
  local cursor = '0'
  repeat
    local page = redis.call('SCAN', cursor, 'MATCH', ARGV[3], 'COUNT', 20000)
    for _, key in ipairs(page[2]) do keys[#keys + 1] = key end
    cursor = page[1]
  until cursor == '0'
end

local rows = {}
for _, key in ipairs(keys) do
  local kind, body = redis.call('TYPE', key).ok
  if kind == 'string' then body = redis.call('GET', key)
  elseif kind == 'list' then body = redis.call('LRANGE', key, 0, -1)
  elseif kind == 'set' then body = redis.call('SMEMBERS', key)
  elseif kind == 'hash' then body = redis.call('HGETALL', key)
  elseif kind == 'zset' then body = redis.call('ZRANGE', key, 0, -1, 'WITHSCORES')
  elseif kind == 'stream' then body = redis.call('XINFO', 'STREAM', key, 'FULL', 'COUNT', 0)
  else body = redis.call('DUMP', key) end

  local fields = {}
  if kind == 'hash' and field_ttls then
    for i = 1, #body, 2 do
      fields[i], fields[i + 1] = body[i], redis.call('HPEXPIRETIME', key, 'FIELDS', 1, body[i])[1]
    end
  end
  local expiry = deadlines and {redis.call('PEXPIRETIME', key)}
    or {redis.pcall('TIME'), redis.call('PTTL', key), redis.pcall('TIME')}
  rows[#rows + 1] = {key, kind, body, fields, expiry}
end
return rows
