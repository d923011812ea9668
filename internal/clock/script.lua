-- The prelude of a script, whose own text follows on the same line. The time is its last argument.
local __ra_pass, redis, server, _G = (API)(redis, tonumber(table.remove(ARGV)), '@user_script');
