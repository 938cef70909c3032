-- Redis and Valkey run Lua 5.1, and Dragonfly runs 5.4, so only what all versions share is allowed.
std = 'min'
max_line_length = 120
read_globals = { 'redis', 'cjson', 'KEYS', 'ARGV' }

-- Each version has one of these two.
files['lib/stores/redis/scripts/lua'] = { read_globals = { 'unpack', 'table.unpack' } }
