-- The prelude of a library. While it loads, no global but redis exists, so each call of a function makes its own API.
local function __ra_enter(args) return (API)(redis, tonumber(table.remove(args)), '@user_function') end
local __ra_loader, __ra_pass, redis, server, _G = redis, function(...) return ... end
redis = {
  log = __ra_loader.log, LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3,
  REDIS_VERSION = __ra_loader.REDIS_VERSION, REDIS_VERSION_NUM = __ra_loader.REDIS_VERSION_NUM,
  register_function = function(first, second)
    local callback = second or first.callback
    local function timed(keys, args)
      __ra_pass, redis, server, _G = __ra_enter(args)
      return __ra_pass(callback(keys, args))
    end
    if second then return __ra_loader.register_function(first, timed) end
    first.callback = callback and timed
    return __ra_loader.register_function(first)
  end,
}
server = redis;
