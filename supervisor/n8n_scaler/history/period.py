"""Reading `--since`, and writing a time."""

from datetime import datetime

from n8n_scaler.config.values import positive_duration
from n8n_scaler.domain.errors import UsageError


def iso_time(at: float) -> str:
    return datetime.fromtimestamp(round(at)).astimezone().isoformat()


def start_of(since: str, now: float) -> float:
    """Unix time, from a duration back from now, or a date or time in the host's zone."""
    try:
        return now - positive_duration(since)
    except ValueError:
        pass
    try:
        start = datetime.fromisoformat(since.strip()).timestamp()
    except ValueError, OverflowError:
        raise UsageError(
            f"--since {since[:100]!r} is no date, and no duration of up to ten years. "
            'Write it like 12h, 7d, 2026-03-01 or "2026-03-01 14:00".'
        ) from None
    if start > now:
        raise UsageError(f"--since {since.strip()} is in the future. Give an earlier time.")
    return start
