"""`test-alert`: sends a message to each configured URL, and says how it went."""

import sys

from n8n_scaler.cli.options import Options
from n8n_scaler.config.load import default_path
from n8n_scaler.domain.errors import UsageError
from n8n_scaler.telemetry import sender


def test(options: Options) -> int:
    settings = options.settings()
    if not settings.alerts.urls:
        raise UsageError(
            f"No alert URL is set. Add one to {options.config or default_path(options.project)}:\n"
            '  [alerts]\n  urls = ["ntfys://ntfy.sh/TOPIC"]'
        )
    message = sender.Message(
        f"{settings.project or 'n8n-scaler'}: test alert",
        "Alerts from n8n-scaler will arrive here.",
        sender.Tone.INFO,
    )
    status = 0
    for position, url in enumerate(settings.alerts.urls, 1):
        failure = sender.send(url, message)
        outcome = failure.text if failure else "took the test message."
        print(sender.label(position), outcome, file=sys.stderr)
        status |= bool(failure)
    return status
