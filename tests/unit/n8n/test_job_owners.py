from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from n8n_scaler.n8n.job_owners import JobOwners
from n8n_scaler.n8n.queue import Job
from tests.support.workers import START, container

seeded = settings(derandomize=True, max_examples=60, database=None, deadline=None)


def logging(lines):
    """A runtime with these logs, by container id."""
    return SimpleNamespace(read_log=lambda worker, *_: "\n".join(lines.get(worker.id, [])))


@seeded
@given(st.randoms(use_true_random=True), st.booleans())
def test_a_worker_is_never_thought_to_lack_a_job_that_it_holds(random, quiet_logs):
    owners, workers, held, logs = JobOwners(), [container(1)], {}, {}
    for step in range(1, 40):
        now, worker = START + step / 2, random.choice(workers)
        match random.choice(["start", "die", "finish", "take", "take", "take"]):
            case "start":
                workers.append(container(step + 1, now))
            case "die" if len(workers) > 1:
                # Its jobs stay in `active`, with its token.
                workers.remove(worker)
            case "finish" if held:
                del held[random.choice(list(held))]
            case "take":
                locked = random.random() < 0.8
                held[Job(str(step), now, *((now, worker.id) if locked else (None, None)))] = worker
                line = f"Worker started execution 7 (job {step})"
                logs.setdefault(worker.id, []).extend([line] * (locked and not quiet_logs))
        owners = owners.following(workers, now)
        owners = owners.knowing(owners.deduce(workers, list(held), now))
        owners = owners.knowing(owners.read_logs(logging(logs), workers, list(held)))
        assigned = owners.assign(workers, list(held), all_here=True)
        lost = owners.lost(workers, list(held), now)
        assert not [job for job in lost if held[job] in workers]
        for worker in workers:
            own = {job for job, holder in held.items() if holder is worker}
            assert own <= set(owners.may_hold(worker, list(held)))
            assert assigned[worker.id] != [] or not any(job.token for job in own)


def test_one_log_line_tells_whose_jobs_are_whose():
    owners, busy, idle = JobOwners(), container(1), container(2)
    jobs = [Job("7", START, START + 5, "token"), Job("8", START, START + 6, "token")]
    assert owners.assign([busy, idle], jobs, True) == {busy.id: None, idle.id: None}
    runtime = logging({busy.id: ["Worker started execution 31 (job 7)"]})
    owners = owners.following([busy, idle], START)
    owners = owners.knowing(owners.read_logs(runtime, [idle, busy], jobs))
    assert owners.assign([busy, idle], jobs, True) == {busy.id: jobs, idle.id: []}
    assert owners.may_hold(idle, jobs) == []
