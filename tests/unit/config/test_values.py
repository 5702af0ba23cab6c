import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from n8n_scaler.config import values
from n8n_scaler.domain.formatting import GIB, MIB

COUNT = values.whole(1, 500)


@pytest.mark.parametrize(
    ("parser", "written", "meant"),
    [
        (values.duration, 300, 300),
        (values.duration, " 5 Minutes ", 300),
        (values.duration, "1h 30m", 5400),
        (values.duration, "1.5h", 5400),
        (values.duration, "250ms", 0.25),
        (values.size, "512m", 512 * MIB),
        (values.size, "1.5 GB", 1536 * MIB),
        (values.size, "2Gi", 2 * GIB),
        (values.size, GIB, GIB),
        (values.size, 0, 0),
        (values.percent, "85 %", 85),
        (COUNT, "5", 5),
        (COUNT, 5.0, 5),
        (values.choice("text", "json"), "JSON", "json"),
        (values.names, " worker ", ("worker",)),
        (values.project, "My-N8n", "my-n8n"),
        (values.redis_url, "rediss://u:p%23@[::1]:6380/2", "rediss://u:p%23@[::1]:6380/2"),
    ],
)
def test_values_are_read_as_meant(parser, written, meant):
    assert parser(written) == meant


@pytest.mark.parametrize(
    ("parser", "written", "words"),
    [
        *((values.duration, bad, "not a duration") for bad in ("", "-5s", "1,5h", "1h30", True)),
        (values.duration, "2 months", "not a unit of time"),
        (values.duration, "999w", "ten years"),
        (values.positive_duration, "0s", "longer than zero"),
        (values.size, 512, "has no unit"),
        (values.size, "1" * 64 + " apples", "not a size"),
        (values.size, "9" * 400 + "g", "limit"),
        *((values.percent, bad, "percentage") for bad in (0.85, 101, "nan")),
        *((COUNT, bad, "from 1 to 500") for bad in (0, 501, 2.5, True)),
        (values.names, ["a", 1], "text in quotes"),
        (values.project, "../etc", "project name"),
    ],
)
def test_doubtful_values_are_refused(parser, written, words):
    with pytest.raises(ValueError, match=words):
        parser(written)


@pytest.mark.parametrize("parser", [values.redis_url, values.duration, values.project, COUNT])
@pytest.mark.parametrize(
    "url",
    ["http://:hush@host", "redis://u:1#hush@host", "redis://:hush@host?db=2", "redis://:hush"],
)
def test_a_refused_url_is_not_repeated(parser, url):
    with pytest.raises(ValueError, match="is not") as refusal:
        parser(url)
    assert "hush" not in str(refusal.value)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text("0123456789.,- smhdgkbi%e", max_size=8) | st.floats() | st.integers())
def test_a_quantity_is_refused_or_within_its_limits(written):
    for parser, highest in ((values.duration, 4e8), (values.size, 2**50), (values.percent, 100)):
        with contextlib.suppress(ValueError):
            assert 0 <= parser(written) <= highest
