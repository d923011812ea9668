-- Takes the place of every global that leads to the server. The script's own
-- text follows on the same line, and sees only these.
local __ra_pass, redis, server, _G, pcall, xpcall, coroutine, load, loadstring, getfenv, setfenv = (function(rules)
  local database, glob, prefix = table.remove(ARGV), table.remove(ARGV), table.remove(ARGV)
  local refusal

  SHARED

  local function refuse(line, reason)
    refusal = REFUSED .. 'at line ' .. line .. ' of the script, ' .. reason
    error(refusal, 0)
  end

  local function begins(text, start) return string.sub(text, 1, #start) == start end

  local function inside(kind, item)
    if kind == 'database' then return item == database end
    if kind == 'pattern' or kind == 'MATCH' then return begins(item, glob) end
    if kind == 'sort-pattern' then return begins(string.match(item, '^([^*]*)%*') or prefix, prefix) end
    return begins(item, prefix)
  end

  -- The items of an operand, as command.Operand finds them. A keyword counts even where it is another option's value.
  local function items(args, n, o)
    local found, starts, i = {}, {}, o.index + 1
    if o.keyword == '' then starts[1], i = i, n + 1 end
    while i <= n do
      local word = string.upper(args[i])
      if word == o.keyword then starts[#starts + 1] = i + 1 end
      if word == 'STREAMS' and o.keyword == word then break end
      i = i + (word == 'GROUP' and o.keyword == 'STREAMS' and 3 or 1)
    end
    for _, first in ipairs(starts) do
      local final = first + o.last
      if o.counted then
        first, final = first + 1, first + 1 + ((tonumber(args[first]) or 0) - 1) * o.step
      elseif o.last < 0 then
        final = first + math.floor((n + o.last + 2 - first) / o.limit) - 1
      end
      for i = first, math.min(final, n), o.step do found[#found + 1] = tostring(args[i]) end
    end
    return found
  end

  -- The checks of a command: a list, 'refused', or false if the server lacks it.
  local parsed = {}
  local function rule(name)
    if parsed[name] ~= nil then return parsed[name] end
    local _, at = string.find(rules, ' ' .. name .. '=', 1, true)
    local text, checks = at and string.match(rules, '^%S*', at + 1), {}
    for kind, index, keyword, counted, last, limit, step in string.gmatch(text or '', '(.-),(.-),(.-),(.-),(.-),(.-),(.-);') do
      checks[#checks + 1] = {kind = kind, index = tonumber(index), keyword = keyword, counted = counted ~= '',
        last = tonumber(last), limit = tonumber(limit), step = tonumber(step)}
    end
    parsed[name] = text == 'refused' and text or text ~= nil and checks
    return parsed[name]
  end

  local function violation(name, checks, n, args)
    if checks == 'refused' then return name .. ' can reach beyond the keys of the fixture' end
    for _, o in ipairs(checks) do
      local found = items(args, n, o)
      if o.kind == 'MATCH' and #found == 0 then return name .. ' needs a pattern under the prefix "' .. prefix .. '"' end
      for _, item in ipairs(found) do
        if not inside(o.kind, item) then
          if o.kind == 'database' then return name .. ' would leave database ' .. database end
          return name .. ' names ' .. o.kind .. ' ' .. item .. ', outside the prefix "' .. prefix .. '" (use fx.Key)'
        end
      end
    end
  end

  local function well_formed(n, args)
    for i = 1, math.max(n, 1) do
      if type(args[i]) ~= 'string' and type(args[i]) ~= 'number' then return false end
    end
    return true
  end

  -- Only the server's error counters show a failure that a script catches. No server
  -- counts a call that is not well formed, and 6.2 counts none that it turns away.
  local uncounted, counts_refusals = false, redis.REDIS_VERSION ~= nil
  local function count_failure() redis.pcall('SELECT', 'a failure that was caught') end

  local function checked(send)
    return function(...)
      local line, n, args = caller_line(), select('#', ...), {...}
      local formed, checks = well_formed(n, args), {}
      if formed then
        local name = string.upper(args[1])
        checks = rule(name)
        if checks == 'refused' then checks = rule(name .. '|' .. string.upper(args[2] or '')) or checks end
        local reason = checks and violation(name, checks, n, args)
        if reason then refuse(line, reason) end
      end
      uncounted = not formed or not counts_refusals
      local reply
      if checks then reply = at_line(line)(send, ...) else reply = at_line(line)(send, 'no such command') end
      if uncounted and type(reply) == 'table' and reply.err and (not formed or begins(reply.err, '@')) then count_failure() end
      uncounted = false
      return reply
    end
  end

  -- A script cannot catch a refusal, and so cannot hide it.
  local function unless_refused(...)
    if refusal then error(refusal, 0) end
    if uncounted then count_failure() end
    uncounted = false
    return ...
  end
  local function uncatching(catch) return function(...) return unless_refused(catch(...)) end end

  local function forbidden(name)
    return function() refuse(caller_line(), name .. ' leads to calls that cannot be checked') end
  end

  local api = copy(redis, {call = checked(redis.call), pcall = checked(redis.pcall)})
  local g = copy(_G, {
    redis = api, server = rawget(_G, 'server') and api, pcall = uncatching(pcall), xpcall = uncatching(xpcall),
    coroutine = copy(coroutine, {resume = uncatching(coroutine.resume)}),
    load = forbidden('load'), loadstring = forbidden('loadstring'), getfenv = forbidden('getfenv'), setfenv = forbidden('setfenv'),
  })
  g._G = g
  return function(...) return ... end, api, g.server, g, g.pcall, g.xpcall, g.coroutine, g.load, g.loadstring, g.getfenv, g.setfenv
end)(RULES);
