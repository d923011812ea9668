-- Gives what takes the place of the ways to the server, so that each command that tells or takes a time follows the clock.
function(real, now, chunk)
  -- A deadline is stored too far ahead for the server to reach. A key's is also stretched,
  -- so that it can be worked out from PTTL, whenever exactly that ran. A field's must stay below 2^46.
  local far, stretch, helpers = 1e13, STRETCH, 0
  local function digits(n) return string.format('%.0f', n) end
  local function ask(...) helpers = helpers + 1 return real.call(...) end
  local function upper(arg) return string.upper(tostring(arg)) end

  -- What does not parse goes through as it is, so that the error is the server's.
  local function whole(arg)
    local n = type(arg) == 'number' and arg or (arg == '0' or string.match(arg or '', '^%-?[1-9]%d*$')) and tonumber(arg)
    return n and n == math.floor(n) and math.abs(n) < 2 ^ 63 and n
  end

  local units = {EX = 1000, PX = 1, EXAT = 1000, PXAT = 1}
  local function stored(arg, form, scale, least)
    local n = whole(arg)
    if not n or n < least or math.abs(n * units[form]) >= 2 ^ 63 then return nil end
    if n * units[form] >= 5e15 then error('a TTL of over 150,000 years' .. REASON, 0) end
    local at = n * units[form] + (#form == 2 and now or 0)
    return at <= now and '1' or digits(far + scale * at)
  end

  local function deadline(at, scale)
    if at < far then error('a command that does not follow fixture.Clock has set this TTL', 0) end
    return math.floor((at - far) / scale + 0.5)
  end

  -- Gives a deadline as the command of this form does.
  local function told(at, form, round)
    local n = math.max(at - (#form == 2 and now or 0), 0)
    return units[form] == 1 and n or math.floor((n + round) / 1000)
  end

  local before, after = {}, {} -- change a command's arguments, and its reply

  for prefix, form in pairs({EXPIRE = 'EX', PEXPIRE = 'PX', EXPIREAT = 'EXAT', PEXPIREAT = 'PXAT'}) do
    before[prefix] = function(a)
      local at = stored(a[3], form, stretch, -math.huge)
      if at then a[1], a[3] = 'PEXPIREAT', at end
    end
    before['H' .. prefix] = function(a)
      local at = stored(a[3], form, 1, 0)
      if at and #a > 5 then a[1], a[3] = 'HPEXPIREAT', at end
    end
  end

  -- width is how many arguments each field takes.
  local function options(a, first, width)
    local i, form = first, nil
    while i < #a do
      local word = upper(a[i])
      form = form or units[word] and word
      local at = form == word and stored(a[i + 1], word, width and 1 or stretch, width and 0 or 1)
      if at then a[i], a[i + 1] = 'PXAT', at end
      if width and word == 'FIELDS' then i = i + 1 + width * math.max(whole(a[i + 1]) or 0, 0) end
      i = i + ((units[word] or string.sub(word, 1, 2) == 'IF') and 2 or 1)
    end
  end
  function before.SET(a) options(a, 4) end
  function before.GETEX(a) options(a, 3) end
  function before.INCREX(a) options(a, 3) end
  function before.MSETEX(a) options(a, 3 + 2 * math.max(whole(a[2]) or 0, 0)) end
  function before.HSETEX(a) options(a, 3, 2) end
  function before.HGETEX(a) options(a, 3, 1) end

  for name, form in pairs({SETEX = 'EX', PSETEX = 'PX'}) do
    before[name] = function(a)
      local at = #a == 4 and stored(a[3], form, stretch, 1)
      if at then a[1], a[3], a[4], a[5] = 'SET', a[4], 'PXAT', at end
    end
  end

  function before.RESTORE(a)
    local form = 'PX'
    for i = 5, #a do
      if upper(a[i]) == 'ABSTTL' then form = 'PXAT' end
    end
    local at = #a > 3 and stored(a[3], form, stretch, 1)
    if at then a[3], a[#a + 1] = at, 'ABSTTL' end
  end

  for name, form in pairs({TTL = 'EX', PTTL = 'PX', EXPIRETIME = 'EXAT', PEXPIRETIME = 'PXAT'}) do
    after[name] = function(a, reply)
      if reply < 0 then return reply end
      local t = ask('TIME')
      return told(deadline(t[1] * 1000 + t[2] / 1000 + ask('PTTL', a[2]), stretch), form, 500)
    end
    after['H' .. name] = function(a, reply)
      for i, at in ipairs(ask('HPEXPIRETIME', unpack(a, 2))) do
        if at > 0 then reply[i] = told(deadline(at, 1), form, 999) end
      end
      return reply
    end
  end

  function after.TIME() return {digits(math.floor(now / 1000)), digits(now % 1000 * 1000)} end

  local widths = {NOMKSTREAM = 1, KEEPREF = 1, DELREF = 1, ACKED = 1, MAXLEN = 2, MINID = 2, LIMIT = 2, IDMPAUTO = 2, IDMP = 3}
  function before.XADD(a)
    local i = 3
    while widths[upper(a[i])] do
      i = i + widths[upper(a[i])] + ((a[i + 1] == '~' or a[i + 1] == '=') and 1 or 0)
    end
    if a[i] ~= '*' then return end
    a[i] = digits(now) .. '-0'
    local info = ask('TYPE', a[2]).ok == 'stream' and ask('XINFO', 'STREAM', a[2]) or {}
    local last = info.map and info.map['last-generated-id']
    for j = 1, #info, 2 do
      if info[j] == 'last-generated-id' then last = info[j + 1] end
    end
    local ms, sequence = string.match(last or '0-0', '(%d+)-(%d+)')
    if tonumber(ms) >= now then a[i] = ms .. '-' .. digits(sequence + 1) end
  end

  -- The server keeps its own time for pending entries. Their idle times are stretched, so that it hardly counts.
  local function idle(a, i)
    if whole(a[i]) and whole(a[i]) < 5e12 then a[i] = digits(a[i] * stretch) end
  end
  function before.XAUTOCLAIM(a) idle(a, 5) end
  function before.XCLAIM(a)
    idle(a, 5)
    for i = 7, #a - 1 do
      if upper(a[i]) == 'TIME' and whole(a[i + 1]) then a[i], a[i + 1] = 'IDLE', now - a[i + 1] end
      if upper(a[i]) == 'IDLE' then idle(a, i + 1) end
    end
  end
  function before.XPENDING(a)
    if upper(a[4]) == 'IDLE' then idle(a, 5) end
  end
  function after.XPENDING(a, reply)
    for _, entry in ipairs(#a > 3 and reply or {}) do entry[3] = math.floor(entry[3] / stretch) end
    return reply
  end

  -- Tells MONITOR to leave out the last helpers, and to show the next command, if it has this name, as the script wrote it.
  local function note(name, written)
    local words = {MARK, helpers, name}
    for i, arg in ipairs(written) do words[i + 3] = #tostring(arg) .. ':' .. arg end
    real.call('ECHO', table.concat(words, ' '))
    helpers = 0
  end

  SHARED

  local function timed(send)
    return function(...)
      local line, a, n = caller_line(), {...}, select('#', ...)
      local name = upper(a[1])
      for i = 1, n do
        if type(a[i]) ~= 'string' and type(a[i]) ~= 'number' then name = '' end
      end
      if n > 1 and string.find(REFUSED, ' ' .. name .. ' ' .. upper(a[2]) .. ',', 1, true) then
        error(name .. ' ' .. upper(a[2]) .. REASON, 0)
      end
      if n > 2 and before[name] then
        before[name](a)
        note(upper(a[1]), {...})
        n = #a
      end
      local reply = at_line(line, chunk)(send, unpack(a, 1, n))
      if after[name] and not (type(reply) == 'table' and reply.err) then
        reply = after[name](a, reply)
        if helpers > 0 then note('-', {}) end
      end
      return reply
    end
  end

  local api = copy(real, {call = timed(real.call), pcall = timed(real.pcall)})
  local g = copy(_G, {redis = api, server = rawget(_G, 'server') and api})
  g._G = g
  return function(...) return ... end, api, g.server, g
end
