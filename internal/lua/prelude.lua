local function __ra_pass(...) return ... end
local function __ra_writes()
  return string.match(tostring(redis.pcall('INFO', 'persistence')), 'last_save:(%d+)')
end
local __ra_place
local function __ra_left(...) __ra_place = nil return ... end
local function __ra_at(place, f)
  return function(...) __ra_place = place return __ra_left(f(...)) end
end
local function __ra_line()
  for level = 5, 7 do
    local _, at = pcall(error, '', level)
    at = string.match(tostring(type(at) == 'table' and at.err or at), ':(%d+): ')
    if at then return at end
  end
  return '0'
end
local function __ra_run(protected, ...)
  local line, before = __ra_place or __ra_line(), __ra_writes()
  __ra_place = nil
  local ok, reply = pcall(protected and redis.pcall or redis.call, ...)
  local failure = type(reply) == 'table' and reply.err or not ok and tostring(reply)
  local note = {line, before ~= __ra_writes() and 'wrote' or '', failure or ''}
  if failure then
    for i = 1, select('#', ...) do note[i + 3] = tostring((select(i, ...))) end
  end
  for i = 1, #note do note[i] = '$' .. #note[i] .. '\r\n' .. note[i] .. '\r\n' end
  redis.pcall('ECHO', 'redisatom-call*' .. #note .. '\r\n' .. table.concat(note))
  if not ok then error(reply, 0) end
  return reply
end
local function __ra_call(...) return (__ra_run(false, ...)) end
local function __ra_pcall(...) return (__ra_run(true, ...)) end
local function __ra_server() return server end
local function __ra_api(api)
  if type(api) ~= 'table' or api ~= redis and api ~= select(2, pcall(__ra_server)) then return api end
  return setmetatable({call = __ra_call, pcall = __ra_pcall}, {__index = api})
end
