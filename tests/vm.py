"""`make test-vm`: from install to uninstall on a real host. tests/lab/vm runs this in its VM."""

import subprocess
from pathlib import Path

from tests.support.invariants import layout, wait_for_layout, wait_for_replacement
from tests.support.scaler import Scaler
from tests.support.stack import Stack

# Under emulation a boot takes minutes on all the CPU there is, and a first job looks like a freeze.
CONFIG = """
limits.cpu_percent = 100
workers = { max = 2, memory = "600m", boot_timeout = "20m", stuck_after = "20m" }
scale_in.after = "10m"
drain.patience = "10m"
"""
PATIENT_N8N = {
    "DB_POSTGRESDB_CONNECTION_TIMEOUT": "300000",
    "QUEUE_BULL_REDIS_TIMEOUT_THRESHOLD": "300000",
    "QUEUE_WORKER_LOCK_DURATION": "300000",
    "N8N_RUNNERS_GRANT_TOKEN_TTL": "300",
    "N8N_RUNNERS_TASK_REQUEST_TIMEOUT": "300",
    "N8N_RUNNERS_HEARTBEAT_INTERVAL": "300",
}


def folder(path):
    Path(path).mkdir(parents=True, exist_ok=True)
    return Path(path)


def story(stack, scaler):
    info = stack.docker.info()
    assert (info["CgroupVersion"], info["CgroupDriver"]) == ("2", "systemd")
    print("Starting n8n")
    stack.start(concurrency=5, env=PATIENT_N8N)
    before = layout(stack)
    (folder("/etc/n8n-scaler") / f"{stack.name}.toml").write_text(CONFIG)

    print("Installing")
    scaler.run("install", check=True)
    status = scaler.wait_for_status(
        lambda status: status["daemon"]["running"] and status["workers"][0]["memory_bytes"]
    )
    assert status["workers"][0]["memory_bytes"] > 100 * 2**20

    print("Scaling out")
    stack.burst(20, 45)
    stack.wait_workers(2)

    print("Draining")
    scaler.scale(1)
    wait_for_layout(stack, before)
    stack.assert_nothing_lost()

    print("Restarting")
    old = stack.ids("worker")
    with stack.steady(0.1, [("sleep", 20), ("code", 1), ("unawaited", 20)]):
        scaler.run("restart", check=True, timeout=3000)
    wait_for_replacement(stack, old, before)

    print("Uninstalling")
    scaler.run("uninstall", check=True, timeout=600)
    assert not scaler.status()["daemon"]["running"]
    assert layout(stack) == before
    stack.burst(2, 0, "code")
    stack.assert_nothing_lost()
    scaler.assert_clean_output()


def main():
    stack = Stack(folder("/srv/n8n"))
    scaler = Scaler(stack.name, folder("/srv/operator"), stack.secrets)
    del scaler.env["N8N_SCALER_STATE_DIR"]
    try:
        story(stack, scaler)
    finally:
        subprocess.run(["journalctl", "--no-pager", "--output=cat", "--unit=n8n-scaler@*"])


if __name__ == "__main__":
    main()
