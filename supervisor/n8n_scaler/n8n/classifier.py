"""Decides what each container of a project is, by what it runs, and remembers the answer."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from n8n_scaler.n8n import process, sidecars
from n8n_scaler.n8n.images import is_from_n8n
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.process import Process
from n8n_scaler.runtime.contained import is_scaler
from n8n_scaler.runtime.container import Container, RunId, Status
from n8n_scaler.runtime.interface import Runtime

# A wrapper may do other work for this long before it starts n8n or a runner.
WRAPPER_PATIENCE = 300
# Seconds between looks at a young container that has only n8n's variables, as Postgres may.
UNLIKELY_PACE = 15


@dataclass(frozen=True)
class _Verdict:
    n8n: Process | None = None
    is_runner: bool = False
    # The Unix time until which it stands.
    expires: float = math.inf


@dataclass(frozen=True, repr=False)
class Classified:
    instances: list[Instance]
    runners: list[Container]
    # Whether a wrapper may yet start something, of which no event will tell.
    unsure: bool


class Classifier:
    def __init__(self, runtime: Runtime, clock: Callable[[], float]) -> None:
        self._runtime, self._clock = runtime, clock
        self._verdicts: dict[tuple[RunId, Status], _Verdict] = {}
        self._readers: dict[RunId, Callable[[str], str | None]] = {}
        # What each service's command was seen to start, for siblings that are stopped or booting.
        self._proven: dict[tuple[str, tuple[str, ...]], _Verdict] = {}

    def classify(self, containers: Sequence[Container]) -> Classified:
        now, earlier = self._clock(), self._verdicts
        verdicts = {}
        for container in containers:
            key = container.run_id, container.status
            known = earlier.get(key)
            verdicts[key] = known if known and now < known.expires else self._judge(container, now)
        self._verdicts = verdicts
        self._readers = {c.run_id: self._file_reader(c) for c in containers}
        final = [(c, self._with_siblings(c, verdicts[c.run_id, c.status])) for c in containers]
        return Classified(
            instances=[Instance(c, v.n8n, self._readers[c.run_id]) for c, v in final if v.n8n],
            runners=[container for container, verdict in final if verdict.is_runner],
            unsure=any(verdict.expires < math.inf for verdict in verdicts.values()),
        )

    def _judge(self, container: Container, now: float) -> _Verdict:
        if is_scaler(container) or not process.may_be_n8n(container):
            return _Verdict()
        if found := process.from_command(container):
            return self._proof(container, _Verdict(found))
        processes = self._runtime.processes(container) if container.running else []
        # n8n comes first: it may have a runner beside it in its own container.
        if any(map(process.is_n8n, processes)):
            if found := process.from_inside(self._runtime, container, processes):
                return self._proof(container, _Verdict(found))
            processes = []
        stated = process.from_wrapper(self._runtime, container)
        if not stated and self._is_runner(container, processes):
            return self._proof(container, _Verdict(is_runner=True))
        guess = process.from_marks(self._runtime, container)
        if not container.running:
            return _Verdict(stated or guess)
        if now - container.started_at < WRAPPER_PATIENCE:
            likely = stated or guess or is_from_n8n(container)
            return _Verdict(stated or guess, expires=now if likely else now + UNLIKELY_PACE)
        # Its command names n8n and has not started it in all this time, so it is none so far.
        return _Verdict(guess, expires=now + UNLIKELY_PACE if stated else math.inf)

    def _is_runner(self, container: Container, processes: list[str]) -> bool:
        if any(map(sidecars.starts_runner, (" ".join(container.command), *processes))):
            return True
        return not container.running and sidecars.script_starts_runner(self._runtime, container)

    def _proof(self, container: Container, verdict: _Verdict) -> _Verdict:
        self._proven[container.service, container.command] = verdict
        return verdict

    def _with_siblings(self, container: Container, own: _Verdict) -> _Verdict:
        sibling = self._proven.get((container.service, container.command))
        if not sibling or own.is_runner or (own.n8n and not own.n8n.guessed):
            return own
        if not sibling.n8n:
            return sibling
        if own.n8n and own.n8n.role is not sibling.n8n.role:
            return own
        env = {**sibling.n8n.env, **container.env}
        return _Verdict(replace(sibling.n8n, env=env, guessed=True))

    def _file_reader(self, container: Container) -> Callable[[str], str | None]:
        return self._readers.get(container.run_id) or functools.cache(
            functools.partial(self._runtime.read_file, container)
        )
