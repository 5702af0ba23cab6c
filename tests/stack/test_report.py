"""`report` and `simulate` on real n8n."""

import json

import pytest

from tests.support import workflows


@pytest.mark.long
def test_a_fresh_install_reads_past_executions_while_jobs_flow(stack, scaler):
    stack.start(concurrency=5, timers=600)
    stack.burst(10, 4)
    stack.burst(2, 1, "awaited")
    stack.assert_nothing_lost()

    with stack.steady(2):
        report = json.loads(scaler.run("report", "--json", check=True).stdout)
        text = scaler.run("report", check=True).stdout
        simulated = json.loads(scaler.run("simulate", "--json", check=True).stdout)

    stack.assert_nothing_lost()
    totals = {each["id"]: each for each in report["workflows"]}
    totals.pop(workflows.id_of("plain"), None)
    sleep, awaited = (totals.pop(workflows.id_of(kind)) for kind in ("sleep", "awaited"))
    assert not totals, "A sub-workflow is no job"
    assert (sleep["name"], sleep["jobs"], awaited["jobs"]) == ("sleep", 10, 2)
    # Five had to wait for the first five.
    assert sleep["slot_seconds"] >= 40
    assert sleep["worst_wait_seconds"] >= 2
    assert (report["source"], report["shutdown"]["code"]) == ("executions", "enough")
    assert '"sleep"' in text
    assert simulated["concurrency"] == 5
    assert simulated["results"][0]["jobs"] >= 12
    assert not scaler.state_dir.exists()


@pytest.mark.long
def test_the_daemons_record_agrees_with_n8ns_and_has_the_boot(stack, scaler):
    stack.start(concurrency=5, timers=600)
    scaler.start("[workers]\nmax = 2")
    stack.burst(10, 4)
    scaler.scale(2)
    scaler.wait_for_states("ready", "ready", timeout=90)
    stack.assert_nothing_lost()
    scaler.stop()

    report = json.loads(scaler.run("report", "--json", check=True).stdout)

    (total,) = report["workflows"]
    (true,) = stack.sql(
        'SELECT extract(epoch FROM sum("stoppedAt" - "startedAt")) AS seconds FROM execution_entity'
    )
    assert (report["source"], total["name"], total["jobs"]) == ("history", "sleep", 10)
    assert total["slot_seconds"] == pytest.approx(true["seconds"], rel=0.25)
    assert report["memory_peaks"][0]["worker_bytes"] > 100 * 2**20
    logged = float(scaler.wait_for_log(r"is ready after ([\d.]+) s")[1])
    simulated = json.loads(scaler.run("simulate", "--json", check=True).stdout)
    assert simulated["boot_seconds"] == pytest.approx(logged, abs=1)
