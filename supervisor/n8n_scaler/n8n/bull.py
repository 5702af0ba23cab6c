"""Bull's keys in Redis, and the Lua scripts that read and fence its queue."""

# Every script gets KEYS wait, paused, meta-paused, active, priority, id and our own peers, and
# ARGV[1], the stem of a job's key.
KEYS = ("wait", "paused", "meta-paused", "active", "priority", "id", "n8n-scaler-peers")
# A daemon that has said nothing for this many seconds is forgotten.
PEER_LIFE = 15

_PEERS = (
    f"local life = {PEER_LIFE}"
    + """
local function peers()
  local found = {}
  local stored = redis.call('HGETALL', KEYS[7])
  for i = 1, #stored, 2 do
    local slots, workers, clear, at = string.match(stored[i + 1], '(%d+) (%d+) (%d+) (%d+)')
    local age = at and redis.call('TIME')[1] - at
    if age and age <= life then
      found[#found + 1] = {stored[i], tonumber(slots), tonumber(workers), clear - age}
    end
  end
  return found
end
"""
)
ANNOUNCE = f"""{_PEERS}
local others = 0
for _, peer in ipairs(peers()) do
  if peer[1] ~= ARGV[2] then others = others + peer[2] end
end
if ARGV[4] ~= '' and others ~= tonumber(ARGV[4]) then return 0 end
redis.call('HSET', KEYS[7], ARGV[2], ARGV[3] .. ' ' .. redis.call('TIME')[1])
redis.call('EXPIRE', KEYS[7], life)
return 1
"""

# A job's data is the user's, so only these two ids leave Redis. n8n writes them first.
IDS = """
local function ids(data)
  data = data or ''
  return string.match(data, '"executionId":"(%d+)"') or 0,
         string.match(data, '^{[^{]-"workflowId":"([^"%s]+)"') or ''
end
"""
# The cost does not grow with the backlog. Jobs queue by priority, so the oldest is either the
# next one, or the first of priority 100 behind all the webhooks of priority 50. Fair order puts a
# few jobs before each, so it is looked for among a hundred, by its id.
READ = (
    _PEERS
    + IDS
    + """
local oldest
for _, list in ipairs({KEYS[1], KEYS[2]}) do
  local urgent = math.min(redis.call('ZCOUNT', KEYS[5], 0, 99), 10000)
  for _, index in ipairs({-1, -1 - urgent}) do
    local id
    for _, other in ipairs(redis.call('LRANGE', list, index - 99, index)) do
      if not id or (tonumber(other) or 0) <= (tonumber(id) or 0) then id = other end
    end
    local stamp = id and tonumber(redis.call('HGET', ARGV[1] .. id, 'timestamp'))
    if stamp and (not oldest or stamp < oldest) then oldest = stamp end
  end
end
local jobs = {}
for _, id in ipairs(redis.call('LRANGE', KEYS[4], 0, 9999)) do
  local times = redis.call('HMGET', ARGV[1] .. id, 'timestamp', 'processedOn', 'data')
  local execution, workflow = ids(times[3])
  local token = redis.call('GET', ARGV[1] .. id .. ':lock')
  jobs[#jobs + 1] = table.concat(
    {id, times[1] or 0, times[2] or 0, execution, workflow, token or ''}, ' ')
end
return {redis.call('LLEN', KEYS[1]), redis.call('LLEN', KEYS[2]), redis.call('LLEN', KEYS[4]),
        redis.call('GET', KEYS[3]) or '', redis.call('GET', KEYS[6]) or '0', oldest or 0,
        table.concat(jobs, '\\n'), peers()}
"""
)

# Jobs in `wait` arrived after the fenced ones, so they go behind them. The commands are those
# that a full Redis still allows once a script has written.
_MERGE = """
local function merge()
  local fenced = redis.call('LLEN', KEYS[2])
  if fenced == 0 then return 0 end
  redis.call('DEL', KEYS[3])
  while redis.call('RPOPLPUSH', KEYS[1], KEYS[2]) do end
  redis.call('RENAME', KEYS[2], KEYS[1])
  return fenced
end
"""
FENCE = f"""{_MERGE}
if redis.call('EXISTS', KEYS[3]) == 1 then return 0 end
merge()
redis.call('SET', KEYS[3], ARGV[2], 'PX', ARGV[3])
if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('RENAME', KEYS[1], KEYS[2]) end
return 1
"""
RELEASE = f"""{_MERGE}
local flag = redis.call('GET', KEYS[3])
if flag and string.sub(flag, 1, #ARGV[2]) ~= ARGV[2] then return 0 end
redis.call('DEL', KEYS[3])
return merge()
"""
FENCE_LEFT = """
return redis.call('GET', KEYS[3]) == ARGV[2] and redis.call('PTTL', KEYS[3]) or 0
"""
# One page of the waiting jobs, counted from the next in line: each one's time, priority and
# workflow.
WAITING = (
    IDS
    + """
local list = redis.call('EXISTS', KEYS[2]) == 1 and KEYS[2] or KEYS[1]
local jobs = {}
for _, id in ipairs(redis.call('LRANGE', list, -ARGV[2] - ARGV[3], -ARGV[2] - 1)) do
  local fields = redis.call('HMGET', ARGV[1] .. id, 'timestamp', 'data', 'priority')
  local _, workflow = ids(fields[2])
  jobs[#jobs + 1] = table.concat({fields[1] or 0, fields[3] or 0, workflow}, ' ')
end
return table.concat(jobs, '\\n')
"""
)
# A frozen worker's pending calls move jobs to `active`, where they never start. Bull fails such a
# job as stalled unless it has a lock, and a worker that thaws simply overwrites ours.
RESERVE = """
for _, id in ipairs(redis.call('LRANGE', KEYS[4], 0, 9999)) do
  local stamps = redis.call('HMGET', ARGV[1] .. id, 'timestamp', 'processedOn')
  if stamps[1] and not stamps[2] then
    redis.call('SET', ARGV[1] .. id .. ':lock', ARGV[2], 'PX', 60000)
  end
end
"""
# `active` has the newest first, so the oldest ends up next in line.
REQUEUE = """
local list, count = redis.call('EXISTS', KEYS[3]) == 1 and KEYS[2] or KEYS[1], 0
for i = 3, #ARGV do
  local lock = ARGV[1] .. ARGV[i] .. ':lock'
  if redis.call('GET', lock) == ARGV[2] and redis.call('LREM', KEYS[4], 1, ARGV[i]) == 1 then
    redis.call('DEL', lock)
    redis.call('RPUSH', list, ARGV[i])
    count = count + 1
  end
end
return count
"""
