"""Fair order on a real Redis, with Bull's own scripts."""

import itertools
import random
import time
from collections import Counter
from dataclasses import replace

import pytest

from n8n_scaler.controller import fair_order as controller
from n8n_scaler.controller.fair_order import FairOrder, Sorter
from n8n_scaler.n8n import fair_order
from n8n_scaler.n8n.endpoints import RedisEndpoint
from n8n_scaler.n8n.queue import Queue
from tests.support import shapes
from tests.support.bull_queue import STEM, URGENT, USUAL, BullQueue
from tests.support.stand_in import StandIn, redis_server
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def server(docker, tmp_path_factory):
    project = StandIn(tmp_path_factory.mktemp("fair"))
    try:
        yield project.up({"redis": redis_server("--save", "")})
    finally:
        project.down()


@pytest.fixture
def bull(server):
    with server.redis(decode_responses=True) as client:
        client.flushall()
        yield BullQueue(client)


@pytest.fixture
def queue(server):
    address = (server.address("redis"), 6379)
    queue = Queue(RedisEndpoint("redis", (address,), password=shapes.REDIS_PASSWORD))
    yield queue
    queue.close()


def settle(sorter):
    assert not all(sorter.step() for _ in range(200)), "It never comes to rest"


def busy_batch(bull, waiting, running=10, **options):
    """Returns the ids that are left waiting."""
    ids = bull.add("batch", running + waiting, **options)
    for _ in range(running):
        bull.start()
    return ids[running:]


def test_quiet_workflows_go_first_and_the_batch_keeps_its_order(bull, queue):
    batch = busy_batch(bull, 300)
    orders, mail = bull.add("orders", 2), bull.add("mail")

    settle(Sorter(queue))

    assert bull.waiting() == [orders[0], *mail, orders[1], *batch]


def test_the_oldest_wait_is_still_that_of_the_oldest_job(bull, queue):
    busy_batch(bull, 300, running=200, at=1000)
    bull.add("orders", 3, URGENT, at=1050)
    bull.add("mail", 150, at=1050)

    settle(Sorter(queue))

    assert queue.read(1060).reading.oldest_wait_seconds == 60


def test_no_job_passes_one_of_a_higher_priority_and_bull_still_finds_the_places(bull, queue):
    batch, urgent = busy_batch(bull, 50), bull.add("batch", 3, URGENT)
    quiet, urgent_quiet = bull.add("mail"), bull.add("orders", 1, URGENT)

    settle(Sorter(queue))
    last, last_urgent = bull.add("batch"), bull.add("batch", 1, URGENT)

    assert bull.waiting() == [*urgent_quiet, *urgent, *last_urgent, *quiet, *batch, *last]


def test_a_plan_is_dropped_if_an_urgent_job_arrives_meanwhile(bull, queue):
    batch, quiet = busy_batch(bull, 5), bull.add("mail")
    front, jobs = fair_order.read_front(queue), list(fair_order.describe(queue, quiet))
    urgent = bull.add("orders", 1, URGENT)

    assert fair_order.promote(queue, front, jobs) == (True, [])
    assert bull.waiting() == [*urgent, *batch, *quiet]


def test_a_plan_holds_although_jobs_start_meanwhile(bull, queue):
    batch, quiet = busy_batch(bull, 150), bull.add("mail")
    front, jobs = fair_order.read_front(queue), list(fair_order.describe(queue, quiet))
    bull.start()

    assert fair_order.promote(queue, front, jobs) == (False, [])
    assert bull.waiting() == [*quiet, *batch[1:]]


def test_a_job_that_is_left_for_the_next_call_is_passed_by_none_of_a_lower_priority(bull, queue):
    bull.add("batch", 600, URGENT)
    ids = bull.add("orders", 1, URGENT) + bull.add("mail", 1, URGENT)
    bull.add("batch", 600, URGENT)
    ids += bull.add("report")
    front, jobs = fair_order.read_front(queue), list(fair_order.describe(queue, ids))

    assert fair_order.promote(queue, front, jobs) == (True, [])
    assert bull.waiting()[:2] == [ids[0], 1]


def test_a_fence_and_what_it_leaves_behind_are_not_touched(bull, queue):
    sorter, batch = Sorter(queue), busy_batch(bull, 150)
    settle(sorter)
    queue.fence("test", 60)
    early = bull.add("mail")
    settle(sorter)
    bull.redis.delete(STEM + "meta-paused")
    later, quiet = bull.add("batch"), bull.add("orders")

    settle(sorter)
    assert bull.waiting("paused") == [*batch, *early]
    assert sorted(bull.waiting()) == [*later, *quiet]

    queue.release("test")
    settle(sorter)
    assert bull.waiting() == [*early, *quiet, *batch, *later]


def test_a_batch_keeps_starting_under_an_endless_stream_of_other_workflows(bull, queue):
    sorter, batch = Sorter(queue), busy_batch(bull, 30, running=3)
    running, started = [1, 2, 3], []
    for number in range(0, 80, 2):
        bull.add(f"quiet{number}")
        bull.add(f"quiet{number + 1}")
        settle(sorter)
        bull.finish(running.pop(0))
        running.append(bull.start())
        started.append(running[-1])

    assert [job_id for job_id in started if job_id in batch] == batch[:10]


def test_each_workflows_backlog_has_its_priority(bull, queue):
    bull.add("batch", 3)
    bull.add("orders", 1, URGENT)

    found = {name: each.priority for name, each in queue.backlog(10).items()}

    assert found == {"batch": USUAL, "orders": URGENT}


def test_only_the_workflows_id_leaves_redis(bull, queue):
    ids = bull.add("orders", secret="x") + bull.add(None, mcpToolInput={"workflowId": "private"})

    assert [job.workflow_id for job in fair_order.describe(queue, ids)] == ["orders", ""]


def test_no_job_passes_one_that_is_too_large_to_read(bull, queue):
    batch, early = busy_batch(bull, 5), bull.add("mail")
    sizeable = bull.add("batch", 3, input="x" * (fair_order.BATCH_BYTES // 2))
    large, behind = bull.add("orders", input="x" * fair_order.BATCH_BYTES), bull.add("orders")

    settle(Sorter(queue))

    assert bull.waiting() == [*early, *batch, *sizeable, *large, *behind]


def test_it_starts_afresh_when_redis_has_lost_its_data(bull, queue):
    sorter = Sorter(queue)
    bull.add("mail", 50)
    settle(sorter)
    bull.redis.flushall()
    batch, quiet = busy_batch(bull, 5), bull.add("mail")

    settle(sorter)

    assert bull.waiting() == [*quiet, *batch]


@pytest.mark.long
def test_jobs_are_fetched_from_deep_in_the_queue_but_not_from_beyond_reach(bull, queue):
    batch, jobs = busy_batch(bull, 0), {}
    for name, gap in (("front", 30_000), ("middle", 20_500), ("back", 25_000)):
        batch += bull.add("batch", gap)
        jobs[name] = bull.add(name)
    batch += bull.add("batch", 30_000)
    jobs["middle"] += bull.add("middle")
    sorter = Sorter(queue)

    settle(sorter)
    assert bull.waiting() == [*jobs["front"], *jobs["back"], *sorted(batch + jobs["middle"])]

    for _ in range(600):
        bull.finish(bull.start())
    settle(sorter)
    assert bull.waiting()[:2] == jobs["middle"]


@pytest.mark.parametrize("command", ["rpush", "lrem", "lpos"])
def test_a_refused_command_costs_no_job_and_is_reported_once(bull, queue, command, monkeypatch):
    monkeypatch.setattr(controller, "RETRY_AFTER", 0)
    bull.redis.execute_command("ACL SETUSER limited reset on >secret ~* +@all", f"-{command}")
    bull.redis.execute_command("ACL LOG RESET")
    limited = Queue(replace(queue.endpoint, username="limited", password="secret"))
    waiting, warnings = busy_batch(bull, 5) + bull.add("mail"), []
    order = FairOrder(warnings.append)

    wait_until(lambda: order.keep(limited) or sum(e["count"] for e in bull.redis.acl_log()) > 2)
    order.keep(None)

    assert bull.waiting() == waiting
    (warning,) = warnings
    assert warning.startswith("queue.fair is on, but jobs start in order of arrival.")


class World:
    """Producers, workers, fences and two daemons, which act in a random order."""

    def __init__(self, bull, queue, seed):
        self.bull, self.queue, self.random = bull, queue, random.Random(seed)
        self.workflows = [f"w{number}" for number in range(self.random.choice([2, 5, 40]))]
        self.slots = self.random.choice([1, 5, 30])
        self.jobs, self.running, self.ended, self.fenced = {}, [], set(), False
        self.at, self.sorters = {}, [Sorter(self), Sorter(self)]
        self.interrupting = True

    def run(self, script, *arguments):
        """As the daemons' queue: anything can happen between two scripts, and none does harm."""
        if self.interrupting and self.random.random() < 0.2:
            self.interrupting = False
            self.act()
            self.interrupting = True
        before = self.waiting()
        answer = self.queue.run(script, *arguments)
        after = self.waiting()
        if after != before:
            assert not self.fenced
            assert sorted(after) == sorted(before)
            self.assert_in_order(after)
        return answer

    def waiting(self):
        return self.bull.waiting("paused" if self.fenced else "wait")

    def assert_in_order(self, ids):
        assert ids == sorted(ids, key=lambda job_id: self.jobs[job_id][0])
        for _, group in itertools.groupby(sorted(ids, key=self.jobs.get), self.jobs.get):
            assert (own := list(group)) == sorted(own)

    def act(self):
        actions = (self.arrive, self.work, self.fence, self.kill_a_daemon, self.third_daemon)
        self.random.choices(actions, (6, 10, 1, 1, 1))[0]()

    def arrive(self):
        workflow, count = self.random.choice(self.workflows), self.random.choice([1] * 12 + [300])
        priority = self.random.choice([URGENT, USUAL, USUAL])
        now = len(self.jobs) + 1
        ids = self.bull.add(workflow, count, priority, at=now)
        self.at |= dict.fromkeys(ids, now)
        self.jobs |= dict.fromkeys(ids, (priority, workflow))

    def work(self):
        for job_id in self.random.sample(self.running, (len(self.running) + 1) // 2):
            self.bull.finish(job_id)
            self.running.remove(job_id)
            self.ended.add(job_id)
        while len(self.running) < self.slots and (job_id := self.bull.start()):
            self.running.append(job_id)

    def fence(self):
        self.queue.release("test") if self.fenced else self.queue.fence("test", 60)
        self.fenced = not self.fenced

    def kill_a_daemon(self):
        self.sorters[self.random.randrange(2)] = Sorter(self)

    def third_daemon(self):
        Sorter(self).step()

    def assert_fair_at_rest(self):
        self.interrupting = False
        if self.fenced:
            self.fence()
        for sorter in self.sorters:
            settle(sorter)
        waiting = self.waiting()
        for sorter in (*self.sorters, Sorter(self)):
            settle(sorter)
            assert self.waiting() == waiting, "The daemons disagree"
        if waiting:
            shares = Counter(self.jobs[job_id][1] for job_id in self.running)
            turn = {id_: (self.jobs[id_][0], shares[self.jobs[id_][1]], id_) for id_ in waiting}
            assert waiting[0] == min(waiting, key=turn.get)
            assert self.queue.read(1e6).reading.oldest_wait_seconds == 1e6 - self.at[min(waiting)]
        self.interrupting = True


@pytest.mark.parametrize("seed", range(4))
def test_whatever_happens_no_job_is_lost_and_none_passes_where_it_must_not(bull, queue, seed):
    world = World(bull, queue, seed)
    for number in range(80):
        world.act()
        world.random.choice(world.sorters).step()
        if number % 20 == 19:
            world.assert_fair_at_rest()

    assert sorted([*world.waiting(), *world.running, *world.ended]) == sorted(world.jobs)


def test_a_job_that_a_frozen_worker_gave_back_is_not_passed_by_its_own_workflow(bull, queue):
    sorter, batch = Sorter(queue), busy_batch(bull, 5)
    assert bull.hand_out() == batch[0]
    settle(sorter)
    queue.reserve_unstarted()
    assert queue.requeue(queue.read(time.time()).jobs) == 1
    quiet = bull.add("mail")

    settle(sorter)

    assert bull.waiting() == [*quiet, *batch]
