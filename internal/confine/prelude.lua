-- Takes the place of every global that leads to the server. The script's own
-- text follows on the same line, and sees only these.
local __ra_pass, redis, server, _G, pcall, xpcall, coroutine, load, loadstring, getfenv, setfenv = (function(rules)
  local database, glob, prefix = table.remove(ARGV), table.remove(ARGV), table.remove(ARGV)
  local refusal

  -- The line of the script that called the function that calls this one.
  local function caller_line()
    for level = 4, 6 do
      local _, at = pcall(error, '', level)
      at = string.match(tostring(type(at) == 'table' and at.err or at), ':(%d+): ')
      if at then return tonumber(at) end
    end
    return 1
  end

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

  -- The items of an operand, as command.Operand finds them. A keyword counts wherever it stands.
  local function items(args, n, index, keyword, counted, last, limit, step)
    local found, starts = {}, {}
    if keyword == '' then starts[1] = index + 1 end
    for i = index + 1, keyword == '' and 0 or n do
      if string.upper(tostring(args[i])) == keyword then starts[#starts + 1] = i + 1 end
    end
    for _, first in ipairs(starts) do
      local final = first + last
      if counted ~= '' then
        first, final = first + 1, first + 1 + ((tonumber(args[first]) or 0) - 1) * step
      elseif last < 0 then
        final = first + math.floor((n + last + 2 - first) / limit) - 1
      end
      for i = first, math.min(final, n), step do found[#found + 1] = tostring(args[i]) end
    end
    return found
  end

  local function rule(name)
    local _, at = string.find(rules, ' ' .. name .. '=', 1, true)
    return at and string.match(rules, '^%S*', at + 1)
  end

  local function fault(n, args)
    -- The server refuses a call with no command, or with an argument of another type.
    for i = 1, math.max(n, 1) do
      if type(args[i]) ~= 'string' and type(args[i]) ~= 'number' then return end
    end
    local name = string.upper(args[1])
    local checks = rule(name) or rule(name .. '|' .. string.upper(args[2] or ''))
    if not checks then return name .. ' is unknown, or can reach beyond the keys of the fixture' end
    for kind, index, keyword, counted, last, limit, step in string.gmatch(checks, '(.-),(.-),(.-),(.-),(.-),(.-),(.-);') do
      local found = items(args, n, tonumber(index), keyword, counted, tonumber(last), tonumber(limit), tonumber(step))
      if kind == 'MATCH' and #found == 0 then return 'SCAN needs a MATCH under the prefix "' .. prefix .. '"' end
      for _, item in ipairs(found) do
        if not inside(kind, item) then
          if kind == 'database' then return name .. ' would leave database ' .. database end
          return name .. ' names ' .. kind .. ' ' .. item .. ', outside the prefix "' .. prefix .. '" (use fx.Key)'
        end
      end
    end
  end

  -- A call is made from a chunk of its own, so that an error names the script's line.
  local at_line = {}
  local function checked(send)
    return function(...)
      local line, reason = caller_line(), fault(select('#', ...), {...})
      if reason then refuse(line, reason) end
      at_line[line] = at_line[line] or
        loadstring(string.rep('\n', line - 1) .. 'return function(send, ...) return (send(...)) end', '@user_script')()
      return (at_line[line](send, ...))
    end
  end

  -- A script cannot catch a refusal, and so cannot hide it.
  local function unless_refused(...)
    if refusal then error(refusal, 0) end
    return ...
  end
  local function uncatching(catch) return function(...) return unless_refused(catch(...)) end end

  local function forbidden(name)
    return function() refuse(caller_line(), name .. ' leads to calls that cannot be checked') end
  end

  local function copy(original, changes)
    for name, value in pairs(original) do
      if changes[name] == nil then changes[name] = value end
    end
    return changes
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
