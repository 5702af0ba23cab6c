"""Single values as people type them. Each parser raises ValueError with the fix."""

import math
import re
from collections.abc import Callable
from urllib.parse import urlsplit

_NUMBER = r"(\d+(?:\.\d+)?)\s*"
_SECONDS = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_LONGEST = 3650 * 86400
_LARGEST = 2**50
_LONGEST_TEXT = 64


def _text(value: object) -> str:
    return str(value).strip().lower()


def _shown(value: object) -> str:
    """For a message. A URL under the wrong key may hold a secret."""
    text = repr(value)
    return "that value" if len(text) > _LONGEST_TEXT or "://" in text else text


def duration(value: object) -> float:
    """Seconds, from 300, "300", "5m" or "1h 30m"."""
    text = _text(value)
    if re.fullmatch(_NUMBER, text):
        text += "s"
    parts = re.findall(_NUMBER + "([a-z]+)", text) if len(text) < _LONGEST_TEXT else []
    if not parts or re.sub(_NUMBER + r"[a-z]+\s*", "", text):
        raise ValueError(f'{_shown(value)} is not a duration; write it like "30s", "5m" or "2h"')
    if unknown := [unit for _, unit in parts if unit not in _SECONDS]:
        raise ValueError(f"{unknown[0]!r} is not a unit of time; use s, m, h, d or w")
    seconds = float(sum(float(number) * _SECONDS[unit] for number, unit in parts))
    if seconds > _LONGEST:
        raise ValueError(f"{_shown(value)} is longer than the limit of ten years")
    return seconds


def positive_duration(value: object) -> float:
    if not (seconds := duration(value)):
        raise ValueError('must be longer than zero, like "5m"')
    return seconds


def size(value: object) -> int:
    """Bytes, in Docker's binary units."""
    match = re.fullmatch(_NUMBER + "(?:([kmgt])i?)?(b?)", _text(value))
    if not match:
        raise ValueError(f'{_shown(value)} is not a size; write it like "512m" or "2g"')
    number, unit, in_bytes = float(match[1]), match[2], match[3]
    if not unit and not in_bytes and 0 < number < 2**20:
        raise ValueError(f'{_shown(value)} has no unit; write "{match[1]}m" or "{match[1]}g"')
    amount = number * (1 << 10 * " kmgt".index(unit or " "))
    if amount > _LARGEST:
        raise ValueError(f"{_shown(value)} is larger than the limit of 1024t")
    return int(amount)


def positive_size(value: object) -> int:
    if not (amount := size(value)):
        raise ValueError('must be above zero, like "1g"; leave it out for the default')
    return amount


def percent(value: object) -> float:
    try:
        number = float(_text(value).removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 1 < number <= 100:
        raise ValueError(f"{_shown(value)} is not a percentage above 1 and up to 100, like 85")
    return number


def whole(lowest: int, highest: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        match = re.fullmatch(r"(\d{1,9})(\.0+)?", _text(value))
        if not match or not lowest <= int(match[1]) <= highest:
            raise ValueError(f"{_shown(value)} is not a whole number from {lowest} to {highest}")
        return int(match[1])

    return parse


def choice(*options: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if _text(value) not in options:
            raise ValueError(f"{_shown(value)} is not one of {', '.join(options)}")
        return _text(value)

    return parse


def name(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("must be a text in quotes, and not empty")
    return value.strip()


def names(value: object) -> tuple[str, ...]:
    return tuple(map(name, value if isinstance(value, list | tuple) else [value]))


def project(value: object) -> str:
    """Compose lower-cases project names, and allows only these characters."""
    if not re.fullmatch("[a-z0-9][a-z0-9_-]*", _text(value)):
        raise ValueError(f"{_shown(value)} is not a Compose project name; see `docker compose ls`")
    return _text(value)


def redis_url(value: object) -> str:
    # The value may hold a password, so the message never repeats it.
    try:
        url = urlsplit(name(value))
        parts = (url.hostname, url.port != 0, re.fullmatch(r"/?\d*", url.path))
        valid = url.scheme in ("redis", "rediss") and all(parts)
        valid = valid and not (url.query or url.fragment)
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(
            'is not a Redis address; write it like "redis://127.0.0.1:6379", with no ?options, '
            "and percent-encode any / ? or # in a password"
        )
    return name(value)
