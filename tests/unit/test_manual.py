"""What the README and the pages under docs/ say, against the product."""

import json
import re
from xml.etree import ElementTree

import pytest

from n8n_scaler.cli.app import app
from n8n_scaler.domain.decision import Reason
from tests.support import picture
from tests.support.environment import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]


def words(svg):
    texts = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    return " ".join(each.text for each in texts).split()


def test_the_readmes_picture_is_what_status_prints():
    """`make demo ARGS=--picture` takes a new one."""
    readings = picture.READINGS.read_text()
    assert words(picture.PICTURE.read_text()) == words(picture.draw(readings))
    status = picture.parse(readings)
    assert json.loads(json.dumps(status.as_json())) == json.loads(readings)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in DOCS.glob("*.md") if f"docs/{page.name}" not in readme] == []


def test_the_reference_has_every_reason_code_once():
    listed = re.findall(r"^\| `(\w+)` \|", (DOCS / "reasons.md").read_text(), re.M)
    assert sorted(listed) == sorted(Reason)


@pytest.mark.parametrize("name", [name for name, each in app.commands.items() if not each.hidden])
def test_the_reference_has_every_command(name):
    assert re.search(rf"^\| .*`{name}\b", (DOCS / "commands.md").read_text(), re.M)
