"""Reads the front of Bull's `wait` list, and moves jobs there. Every script is brief.

The scripts get the keys that bull.py names. The front of the list is its right end.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from n8n_scaler.domain.queued_job import QueuedJob
from n8n_scaler.n8n import bull
from n8n_scaler.n8n.queue import Queue

# How many jobs count as the front.
FRONT = 100
# Redis takes a job out of a list by searching from one end, at 25 ns for each job that it passes.
NEAR, REACH = 500, 50_000
# The most that one script reads.
BATCH, BATCH_BYTES = 100, 256 * 1024

# During a fence, and until its jobs are back from `paused`, `wait` is not the whole queue.
_FRONT = f"""
local front = {{}}
if redis.call('EXISTS', KEYS[2], KEYS[3]) == 0 then
  local ids = redis.call('LRANGE', KEYS[1], -{FRONT}, -1)
  for i = #ids, 1, -1 do front[#front + 1] = ids[i] end
end
front = table.concat(front, ' ')
"""
_READ = f"""{_FRONT}
return {{front, table.concat(redis.call('LRANGE', KEYS[4], 0, 9999), ' '),
        redis.call('GET', KEYS[6]) or '0'}}
"""
_SCAN = f"return redis.call('ZSCAN', KEYS[5], ARGV[2], 'COUNT', {BATCH})"
_DESCRIBE = f"""{bull.IDS}
local found, bytes = {{}}, 0
for i = 2, #ARGV do
  local key, workflow = ARGV[1] .. ARGV[i], false
  local size = redis.call('HSTRLEN', key, 'data')
  if size > 0 and size <= {BATCH_BYTES} then
    bytes = bytes + size
    if bytes > {BATCH_BYTES} then break end
    workflow = select(2, ids(redis.call('HGET', key, 'data')))
  end
  found[i - 1] = {{tonumber(redis.call('HGET', key, 'priority')) or 0, workflow}}
end
return found
"""
# ARGV[2] is the front that the plan was made for; then come id, priority and workflow of each job.
_PROMOTE = f"""{_FRONT}
-- Jobs may have started since. Any other change, such as a job that came in between, spoils it.
local planned = ' ' .. ARGV[2] .. ' '
local at = string.find(planned, ' ' .. string.match(front, '%S*') .. ' ', 1, true)
if not at or string.find(' ' .. front .. ' ', string.sub(planned, at), 1, true) ~= 1 then
  return {{1, {{}}}}
end
-- Redis undoes nothing if a script fails halfway, so a refusal must come before a job is touched.
local probe = ARGV[1] .. 'n8n-scaler-probe'
redis.call('LREM', probe, 0, 'x')
redis.call('RPUSH', probe, 'x')
redis.call('LREM', probe, 0, 'x')

-- But for its front, the list is in order of priority and id.
local function is_behind(id, priority, index)
  local other = redis.call('LINDEX', KEYS[1], index)
  local others = tonumber(redis.call('ZSCORE', KEYS[5], other)) or 0
  if priority ~= others then return priority > others end
  return tonumber(id) > (tonumber(other) or 0)
end

local moves, gone, skipped, last_priority, searched, again = {{}}, {{}}, {{}}, math.huge, false, 0
for i = 3, #ARGV, 3 do
  local id, priority, workflow = ARGV[i], tonumber(ARGV[i + 1]), ARGV[i + 2]
  if priority > last_priority then break end
  if not skipped[workflow] then
    local from
    if redis.call('LPOS', KEYS[1], id, 'RANK', -1, 'MAXLEN', {NEAR}) then from = -1
    elseif not redis.call('ZSCORE', KEYS[5], id) then gone[#gone + 1] = id
    elseif redis.call('LPOS', KEYS[1], id, 'MAXLEN', {NEAR}) then from = 1
    else
      local reach = math.min(math.floor(redis.call('LLEN', KEYS[1]) / 2), {REACH})
      if is_behind(id, priority, reach) then from = 1
      elseif not is_behind(id, priority, -1 - reach) or reach < {REACH} then from = -1 end
      if from and searched then from, again = nil, 1 end
      if from then searched = true
      else skipped[workflow], last_priority = true, priority end
    end
    if from then moves[#moves + 1] = {{id, from}} end
  end
end
for i = #moves, 1, -1 do
  local id, from = unpack(moves[i])
  if redis.call('LREM', KEYS[1], from, id) == 1 then redis.call('RPUSH', KEYS[1], id)
  else gone[#gone + 1] = id end
end
return {{again, gone}}
"""


@dataclass(frozen=True, slots=True)
class Front:
    # The next to start comes first. Empty while the queue is fenced or paused.
    waiting: tuple[int, ...]
    active: tuple[int, ...]
    last_id: int


def read_front(queue: Queue) -> Front:
    waiting, active, last_id = queue.run(_READ)
    return Front(_ids(waiting.split()), _ids(active.split()), int(last_id))


def waiting_ids(queue: Queue) -> Iterator[int]:
    """In no order, and some twice. All that wait throughout are among them."""
    cursor = None
    while cursor != "0":
        cursor, ids_and_scores = queue.run(_SCAN, cursor or "0")
        yield from _ids(ids_and_scores[::2])


def describe(queue: Queue, ids: Sequence[int]) -> Iterator[QueuedJob]:
    """One that has ended has priority 0 and no workflow."""
    done = 0
    while batch := ids[done : done + BATCH]:
        found = queue.run(_DESCRIBE, *map(str, batch))
        yield from (QueuedJob(id_, *fields) for id_, fields in zip(batch, found, strict=False))
        done += len(found)


def promote(queue: Queue, front: Front, jobs: Sequence[QueuedJob]) -> tuple[bool, list[QueuedJob]]:
    """Puts the jobs at the front in this order, in one step, unless the plan is out of date.

    A job that is too far from both ends stays, and so do those that must not pass it. Returns
    whether another call would do more, and the jobs that wait no longer.
    """
    fields = (str(field) for job in jobs for field in (job.id, job.priority, job.workflow_id))
    again, gone = queue.run(_PROMOTE, " ".join(map(str, front.waiting)), *fields)
    return bool(again or gone), [job for job in jobs if str(job.id) in gone]


def _ids(texts: Sequence[str]) -> tuple[int, ...]:
    """n8n leaves the ids to Bull, which counts."""
    return tuple(int(text) for text in texts if text.isdecimal())
