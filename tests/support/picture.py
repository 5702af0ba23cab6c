"""The README's picture of `status`, drawn from what a real daemon once answered."""

import io
import json
import re

from rich.console import CONSOLE_SVG_FORMAT, Console

from n8n_scaler.cli.screen import render
from n8n_scaler.control import wire
from tests.support.environment import REPOSITORY

PICTURE = REPOSITORY / "docs" / "images" / "status.svg"
READINGS = PICTURE.with_suffix(".json")
# So that the picture loads nothing.
WITHOUT_WEB_FONTS = re.sub(r" *@font-face \{\{.*?\}\}\n", "", CONSOLE_SVG_FORMAT, flags=re.S)


def parse(readings):
    """`readings` is the output of `status --json`."""
    return wire.decode_reply(b'{"Status": %s}' % readings.encode())


def draw(readings):
    console = Console(file=io.StringIO(), width=84, record=True)
    console.print(render(parse(readings)))
    return console.export_svg(
        title="n8n-scaler status", code_format=WITHOUT_WEB_FONTS, unique_id="status"
    )


def save(status, project):
    readings = json.dumps(status, indent=2).replace(project, "n8n") + "\n"
    PICTURE.parent.mkdir(exist_ok=True)
    READINGS.write_text(readings)
    PICTURE.write_text(draw(readings))
