"""Sends one message to one apprise URL, from a short-lived process.

apprise would hold 16 MiB for good, and a process can be timed out where a thread can't. The URL
is a secret: it travels on stdin, and nothing that apprise says is repeated.
"""

import io
import json
import re
import signal
import subprocess
import sys
from dataclasses import astuple, dataclass
from enum import StrEnum
lazy import logging

lazy import apprise

TIMEOUT = 30
# A chat would read these, in a workflow's name, as a mention or a link. An invisible space after
# each keeps it text. Webhooks and mail get the name as it is.
_MARKUP = re.compile(r"(?<![^\W_])[@!](?=\w)|<(?=\S)|\](?=\()")
_VERBATIM = re.compile("(json|xml|form|mailto)s?:", re.IGNORECASE)


class Tone(StrEnum):
    """apprise's names."""

    INFO = "info"
    SUCCESS = "success"
    FAILURE = "failure"


@dataclass(frozen=True)
class Message:
    title: str
    body: str
    tone: Tone


@dataclass(frozen=True)
class Failure:
    # Follows the URL's label in a sentence.
    text: str
    permanent: bool = False


def label(position: int) -> str:
    return f"alerts.urls[{position}]"


def send(url: str, message: Message | None) -> Failure | None:
    """With no message, only checks the URL."""
    try:
        answer = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=json.dumps([url, message and astuple(message)]).encode(),
            capture_output=True,
            check=False,
        )
    except OSError as error:
        return Failure(f"was not tried, as no process could be started: {error.strerror}.")
    if answer.returncode == -signal.SIGALRM:
        return Failure(f"did not answer in {TIMEOUT} s. Check its host and port.")
    if answer.returncode:
        return Failure(f"was not reached: the sender ended with status {answer.returncode}.")
    return Failure(*json.loads(answer.stdout)) if answer.stdout else None


def _deliver(url: str, message: Message | None) -> Failure | None:
    log = io.StringIO()
    logging.basicConfig(stream=log, level=logging.WARNING)
    client = apprise.Apprise()
    if not client.add(url):
        return Failure(
            "is not a URL that apprise can use. Write it like ntfys://ntfy.sh/TOPIC, "
            "or jsons://HOST/PATH for a webhook; https://github.com/caronc/apprise has more.",
            permanent=True,
        )
    if message is None or client.notify(
        title=message.title,
        body=message.body if _VERBATIM.match(url) else _MARKUP.sub("\\g<0>\u200b", message.body),
        notify_type=apprise.NotifyType(message.tone),
        body_format=apprise.NotifyFormat.TEXT,
    ):
        return None
    if status := re.search(r"error=([45]\d\d)\b", log.getvalue()):
        return Failure(f"answered with HTTP status {status[1]}. Check its path and token.")
    return Failure("did not take the message. Check its host, port and credentials.")


def _main() -> None:
    # Its own alarm ends this process even if the daemon is gone.
    signal.alarm(TIMEOUT)
    url, message = json.load(sys.stdin)
    answer, sys.stdout = sys.stdout, sys.stderr
    if failure := _deliver(url, message and Message(*message)):
        json.dump(astuple(failure), answer)


if __name__ == "__main__":
    _main()
