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
