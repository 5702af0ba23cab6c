from pathlib import Path

import pytest

from n8n_scaler.controller.rollout import RolloutGoal
from n8n_scaler.controller.state import VERSION, State
from n8n_scaler.controller.workload import Peak, Workload
from n8n_scaler.domain.snapshot import Overrides

NOW = 1_800_000_000.0
# As the first release wrote it. Every later release must read it.
VERSION_1 = (Path(__file__).parent / "state-1.json").read_bytes()


def load(folder, content=None):
    if content is not None:
        (folder / "state.json").write_bytes(content)
    workload, warnings = Workload(), []
    return State(folder, workload, warnings.append), workload, warnings


def test_orders_and_peaks_survive_a_restart(tmp_path):
    state, workload, warnings = load(tmp_path / "shop")
    state.paused, state.pin = True, (0, None)
    state.rollout = RolloutGoal("id", deploy=True, targets=("a", "b"))
    workload.memory.offer(45.0, NOW)
    assert state.save()
    again, remembered, more = load(tmp_path / "shop")
    assert (again.paused, again.pin, remembered.memory) == (True, (0, None), Peak(45.0, NOW))
    assert again.rollout == state.rollout
    assert warnings == more == []


def test_a_version_1_file_is_read_and_its_pin_beats_the_calendar_until_it_lapses(tmp_path):
    state, workload, warnings = load(tmp_path, VERSION_1)
    assert (workload.memory.value, state.rollout, warnings) == (734003200, None, [])
    calendar = Overrides(min=5, source="the schedule")
    overrides = state.overrides(calendar, NOW + 599)
    assert (overrides.paused, overrides.min, overrides.max) == (True, 3, 3)
    assert state.overrides(calendar, NOW + 600) == Overrides(True, min=5, source="the schedule")


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\0\xff" * 50,
        b"[]",
        b"[" * 10_000,
        VERSION_1[:70],
        VERSION_1.replace(b"734003200", b"NaN"),
        VERSION_1.replace(b"[3,", b"[-3,"),
        VERSION_1.replace(b"1800000600.0", b'"soon"'),
    ],
    ids=range(8),
)
def test_a_corrupt_file_is_reported_ignored_and_then_replaced(tmp_path, content):
    state, workload, (warning,) = load(tmp_path, content)
    assert "state.json" in warning
    assert (state.overrides(Overrides(), NOW), workload) == (Overrides(), Workload())
    state.paused = True
    assert state.save()
    assert load(tmp_path)[0].paused


def test_a_later_releases_file_is_left_as_it_is(tmp_path):
    content = b'{"version": %d, "orders": []}' % (VERSION + 1)
    state, _, (warning,) = load(tmp_path, content)
    state.paused = True
    assert not state.save()
    assert "later release" in warning
    assert (tmp_path / "state.json").read_bytes() == content


def test_a_folder_that_cannot_be_written_warns_once_and_orders_still_count(tmp_path):
    (tmp_path / "file").touch()
    state, _, warnings = load(tmp_path / "file/shop")
    state.paused = True
    assert [state.save(), state.save(), len(warnings)] == [False, False, 1]
    assert state.overrides(Overrides(), NOW).paused
    (tmp_path / "file").unlink()
    assert state.save()
