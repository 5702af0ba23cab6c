"""Every setting with its default. config.example.toml documents them.

Plain dataclasses, so that pydantic is imported only when there is a file to check.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

lazy from pydantic_core import core_schema

from n8n_scaler.config import cron, values
from n8n_scaler.domain.formatting import MIB

MOST_WORKERS = 500


@dataclass(frozen=True)
class Parsed:
    """Tells pydantic to read a value with one of our parsers."""

    parse: Callable[[object], object]

    def __get_pydantic_core_schema__(self, source: object, handler: object) -> Any:
        return core_schema.no_info_plain_validator_function(self.parse)


Duration = Annotated[float, Parsed(values.duration)]
Period = Annotated[float, Parsed(values.positive_duration)]
Size = Annotated[int, Parsed(values.size)]
PositiveSize = Annotated[int, Parsed(values.positive_size)]
Percent = Annotated[float, Parsed(values.percent)]
Count = Annotated[int, Parsed(values.whole(0, MOST_WORKERS))]
PositiveCount = Annotated[int, Parsed(values.whole(1, MOST_WORKERS))]
Concurrency = Annotated[int, Parsed(values.whole(1, 10_000))]
Name = Annotated[str, Parsed(values.name)]
Names = Annotated[tuple[str, ...], Parsed(values.names)]
Cron = Annotated[str, Parsed(cron.expression)]
TimeZone = Annotated[str, Parsed(cron.time_zone)]


class Section:
    __pydantic_config__: ClassVar[dict[str, str]] = {"extra": "forbid"}


def _require_order(lowest: int | None, highest: int | None) -> None:
    if lowest is not None and highest is not None and lowest > highest:
        raise ValueError(f"min ({lowest}) is above max ({highest}); lower min or raise max")


@dataclass(frozen=True)
class Workers(Section):
    min: Count | None = None
    max: PositiveCount | None = None
    max_concurrency: Concurrency | None = None
    spare_slots: Annotated[int, Parsed(values.whole(0, 10_000))] = 0
    boot_timeout: Period = 180.0
    stuck_after: Period = 30.0
    services: Names = ()
    concurrency: Concurrency | None = None
    memory: PositiveSize | None = None

    def __post_init__(self) -> None:
        _require_order(self.min, self.max)


@dataclass(frozen=True)
class Webhooks(Section):
    min: PositiveCount | None = None
    max: PositiveCount | None = None
    cpu_percent: Percent = 60.0

    def __post_init__(self) -> None:
        _require_order(self.min, self.max)


@dataclass(frozen=True)
class ScaleOut(Section):
    after: Duration = 0.0


@dataclass(frozen=True)
class ScaleIn(Section):
    after: Duration = 10.0
    max_after: Duration | None = None


@dataclass(frozen=True)
class Forecast(Section):
    enabled: bool = True


@dataclass(frozen=True)
class Queue(Section):
    fair: bool = False


@dataclass(frozen=True)
class Limits(Section):
    cpu_percent: Percent = 85.0
    memory_reserve: Size = 512 * MIB


@dataclass(frozen=True)
class Drain(Section):
    patience: Period = 120.0
    limit: Period | None = None


@dataclass(frozen=True)
class Recycle(Section):
    memory: PositiveSize | None = None
    age: Period | None = None
    cron: Cron | None = None
    timezone: TimeZone | None = None


@dataclass(frozen=True)
class Redis(Section):
    url: Annotated[str, Parsed(values.redis_url)] | None = field(default=None, repr=False)
    prefix: Name | None = None


@dataclass(frozen=True)
class Window(Section):
    cron: Cron
    duration: Period
    timezone: TimeZone | None = None
    min: Count | None = None
    max: PositiveCount | None = None
    name: Name | None = None

    def __post_init__(self) -> None:
        if self.min is None and self.max is None:
            raise ValueError("sets neither min nor max; add one")
        _require_order(self.min, self.max)


@dataclass(frozen=True)
class Alerts(Section):
    urls: Names = field(default=(), repr=False)
    after: Duration = 60.0
    oldest_wait: Period = 300.0


@dataclass(frozen=True)
class Metrics(Section):
    port: Annotated[int, Parsed(values.whole(1, 65535))] | None = None
    host: Name = "127.0.0.1"


@dataclass(frozen=True)
class Log(Section):
    format: Annotated[str, Parsed(values.choice("text", "json"))] = "text"


@dataclass(frozen=True)
class Settings(Section):
    project: Annotated[str, Parsed(values.project)] | None = None
    workers: Workers = Workers()
    webhooks: Webhooks = Webhooks()
    scale_out: ScaleOut = ScaleOut()
    scale_in: ScaleIn = ScaleIn()
    forecast: Forecast = Forecast()
    queue: Queue = Queue()
    limits: Limits = Limits()
    drain: Drain = Drain()
    recycle: Recycle = Recycle()
    redis: Redis = Redis()
    schedule: tuple[Window, ...] = ()
    alerts: Alerts = Alerts()
    metrics: Metrics = Metrics()
    log: Log = Log()
