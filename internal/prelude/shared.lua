-- The line of the script that called the function that calls this one.
local function caller_line()
  for level = 4, 6 do
    local _, at = pcall(error, '', level)
    at = string.match(tostring(type(at) == 'table' and at.err or at), ':(%d+): ')
    if at then return tonumber(at) end
  end
  return 1
end

-- A call is made from a chunk of its own, so that an error names the script's line.
local chunks = {}
local function at_line(line, name)
  chunks[line] = chunks[line] or
    loadstring(string.rep('\n', line - 1) .. 'return function(send, ...) return (send(...)) end', name or '@user_script')()
  return chunks[line]
end

local function copy(original, changes)
  for name, value in pairs(original) do
    if changes[name] == nil then changes[name] = value end
  end
  return changes
end
