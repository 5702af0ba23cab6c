from collections import namedtuple

import psutil

from n8n_scaler.runtime.host import HostProbe


def test_steal_is_busy_and_waiting_for_the_disk_is_not(monkeypatch):
    times = namedtuple("times", "user idle iowait steal guest guest_nice", defaults=[0] * 6)
    # The kernel counts guest time in user time too.
    later = times(user=20, idle=10, iowait=20, steal=50, guest=5)
    monkeypatch.setattr(psutil, "cpu_times", iter([times(), times(), later]).__next__)
    monkeypatch.setattr(psutil, "cpu_count", lambda: 2)
    probe = HostProbe()
    assert probe.read().cpu_percent is None
    reading = probe.read(boot_cores=0.5)
    assert (reading.cpu_percent, reading.boot_cpu_percent) == (70, 25)
