"""Settings that are valid, and may not do what their author expects."""

from n8n_scaler.config.schema import Settings


def surprises(settings: Settings) -> list[str]:
    highest = settings.workers.max
    return [
        f"schedule[{number}] has min = {window.min}, which is above workers.max = {highest}. "
        f"While it is open, {window.min} workers run. If that is too many, lower its min."
        for number, window in enumerate(settings.schedule, 1)
        if highest is not None and window.max is None and (window.min or 0) > highest
    ]
