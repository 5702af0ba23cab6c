"""Properties of a stack that must hold all the time, or once it has settled."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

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
def capacity_never_below(stack, least):
    done = threading.Event()

    def lowest():
        found = least
        while not done.wait(0.2):
            # Two lists are read in turn, so one low reading may only straddle a change.
            if serving(stack) < found:
                found = min(found, serving(stack))
        return found

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(lowest)
        try:
            yield
        finally:
            done.set()
        assert watching.result() == least, "capacity dipped"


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
