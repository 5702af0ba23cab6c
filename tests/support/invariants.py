"""Properties of a stack that must hold all the time, or once it has settled."""

from contextlib import contextmanager

from tests.support.background import in_background
from tests.support.waiting import wait_until

# The tests' own load can peg two cores, and CPU has tests of its own.
EAGER = "[limits]\ncpu_percent = 100\n[scale_in]\nafter = 2\n"


def serving(stack):
    """How many workers are connected and have not been told to shut down."""
    connected = stack.taking_addresses()
    filters = {"label": f"com.docker.compose.project={stack.name}"}
    return sum(
        network["IPAddress"] in connected
        for each in stack.docker.api.containers(filters=filters)
        if "_draining_" not in each["Names"][0] and "_replacing_" not in each["Names"][0]
        for network in each["NetworkSettings"]["Networks"].values()
    )


@contextmanager
def sampling(measure):
    """Yields the growing list of what `measure()` gave during the block."""
    samples = []

    def keep_measuring(stop):
        while not stop.wait(0.2):
            samples.append(measure())

    with in_background(keep_measuring):
        yield samples


@contextmanager
def capacity_never_below(stack, least):
    # Two lists are read in turn, so one low reading may only straddle a change.
    with sampling(lambda: max(serving(stack), serving(stack))) as samples:
        yield
    assert min(samples) >= least, "capacity dipped"


@contextmanager
def workers_never_above(stack, most):
    with sampling(lambda: len(stack.workers())) as samples:
        yield
    assert max(samples) <= most, "too many workers ran at once"


def layout(stack):
    """What the user wrote, as far as a replacement must keep it."""
    return {
        each.name: (
            each.status,
            each.attrs["HostConfig"]["RestartPolicy"]["Name"],
            each.attrs["HostConfig"]["PortBindings"] or {},
            sorted((mount["Destination"], mount.get("Name")) for mount in each.attrs["Mounts"]),
            each.attrs["Config"]["Image"],
        )
        for each in stack.containers(stopped=True)
    }


def wait_for_layout(stack, wanted, timeout=60):
    __tracebackhide__ = True
    what = "the stack as the user wrote it"
    wait_until(lambda: layout(stack) == wanted, timeout, what, explain=lambda: layout(stack))


def wait_for_replacement(stack, old_ids, wanted, timeout=90):
    """Wait until those containers are gone, and the stack is as the user wrote it."""
    __tracebackhide__ = True
    wait_until(lambda: not old_ids & stack.ids(), timeout, "new containers", explain=stack.describe)
    wait_for_layout(stack, wanted)


def runners_by_worker(stack):
    """How many runner containers are connected to each worker's broker, by the worker's name."""
    port, established = f":{5679:04X}", "01"
    found = {}
    for worker in stack.workers():
        tables = worker.exec_run(["cat", "/proc/net/tcp", "/proc/net/tcp6"]).output.decode()
        rows = [line.split() for line in tables.splitlines()]
        peers = {row[2][:-5] for row in rows if row[1].endswith(port) and row[3] == established}
        found[worker.name] = len(peers)
    return found
