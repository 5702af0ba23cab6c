"""Measures what the daemon and its commands cost, on real n8n."""

import argparse
import compileall
import dataclasses
import statistics
import tempfile
import time
from pathlib import Path

import psutil

import n8n_scaler
from n8n_scaler.config.schema import Settings
from n8n_scaler.n8n.discovery import discover
from n8n_scaler.n8n.queue import Queue
from n8n_scaler.runtime.docker import connect
from tests.support.lock import StackLock
from tests.support.scaler import Scaler
from tests.support.stack import Stack

IDLE_SECONDS = 45
# A new daemon ticks quickly for 10 s, as it does after a job.
START_UP_SECONDS = 12
COMMANDS = (
    "status",
    "status --json",
    "doctor",
    "history",
    "report",
    "init --stdout",
    "export helm",
    "simulate --load rising",
    "deploy",
    "pause",
    "resume",
)


def median_seconds(work, times=7):
    def once():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(times))


def succeed(scaler, command):
    """A refusal is quick, and must not pass for a timing. `doctor` exits 1 on its findings."""
    scaler.run(*command.split(), check=command != "doctor")


def time_commands(scaler, commands, when):
    for command in commands:
        seconds = median_seconds(lambda words=command: succeed(scaler, words))
        print(f"`{command}`, {when}: {seconds:.2f} s")


def percent_of_a_core(processes, seconds):
    def used():
        return [sum(process.cpu_times()[:2]) for process in processes]

    before = used()
    time.sleep(seconds)
    return [100 * (now - then) / seconds for then, now in zip(before, used(), strict=True)]


def footprint(daemon):
    memory = daemon.memory_info().rss / 2**20
    return f"{memory:.1f} MiB, {daemon.num_threads()} threads, {daemon.num_fds()} descriptors"


def time_queue_reads(stack):
    """Under a prefix that no worker reads."""
    endpoint = discover(connect(), Settings(project=stack.name)).redis
    queue, timings = Queue(dataclasses.replace(endpoint, prefix="bench")), []
    fill = "for i = 1, ARGV[1] do redis.call('LPUSH', KEYS[1], i) end"
    with stack.redis as client:
        for jobs in (10, 1_000_000):
            client.eval(fill, 1, "bench:jobs:wait", jobs)
            timings.append(median_seconds(lambda: queue.read(time.time()), 500))
        client.delete("bench:jobs:wait")
    print(f"Reading the queue: {timings[0] * 1e3:.2f} ms, and with a million jobs waiting", end=" ")
    print(f"{timings[1] / timings[0]:.2f} times that")


def soak(stack, scaler, daemon, minutes):
    end, rounds = time.monotonic() + 60 * minutes, 0
    with stack.steady(2, [("sleep", 1)], at_most_seconds=60 * minutes):
        while time.monotonic() < end:
            for workers in (2, 1):
                scaler.run("scale", str(workers))
                stack.wait_workers(workers)
            rounds += 1
            if rounds % 20 == 1:
                print(f"After {rounds} starts and drains: {footprint(daemon)}", flush=True)
    stack.assert_nothing_lost()
    print(f"After {rounds} starts and drains: {footprint(daemon)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--soak", type=float, default=0, metavar="MINUTES")
    minutes = parser.parse_args().soak
    # pip does this for users, but not for an editable install.
    compileall.compile_dir(Path(n8n_scaler.__file__).parent, quiet=1)
    with StackLock(), tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        stack = Stack(Path(one))
        scaler = Scaler(stack.name, Path(other))
        try:
            stack.start()
            time_commands(scaler, COMMANDS[:2], "with no daemon")
            engines = [p for p in psutil.process_iter() if p.name() == "dockerd"]
            daemon = psutil.Process(scaler.start().pid)
            stack.wait_cache_filled()
            time.sleep(START_UP_SECONDS)
            own, *docker = percent_of_a_core([daemon, *engines], IDLE_SECONDS)
            print(f"Idle: {footprint(daemon)}, {own:.2f}% of a core; dockerd {sum(docker):.2f}%")
            time_commands(scaler, COMMANDS, "beside the daemon")
            time_queue_reads(stack)
            if minutes:
                soak(stack, scaler, daemon, minutes)
        finally:
            scaler.close()
            stack.down()


if __name__ == "__main__":
    main()
