import re
import tomllib

import pytest

from n8n_scaler.config import load
from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.errors import UsageError
from tests.support.environment import REPOSITORY
from tests.support.scaler import Scaler

EXAMPLE = (REPOSITORY / "config.example.toml").read_text()


def refusal(content):
    with pytest.raises(UsageError) as caught:
        load.parse(content if isinstance(content, bytes) else content.encode(), "my.toml")
    assert str(caught.value).startswith("my.toml")
    return str(caught.value)


@pytest.fixture
def system_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(load, "SYSTEM_FOLDER", tmp_path)
    return tmp_path


def test_the_example_shows_the_defaults():
    assert load.parse(EXAMPLE.encode(), "example") == Settings()


def test_the_example_has_every_key_with_a_valid_value():
    uncommented = re.sub(r"(?m)^# (?=\[\[?\w+\]\]?$|\w+ = )", "", EXAMPLE)
    load.parse(uncommented.encode(), "example")

    shown = []
    for name, value in tomllib.loads(uncommented).items():
        section = value[0] if isinstance(value, list) else value
        shown += [f"{name}.{key}" for key in section] if isinstance(section, dict) else [name]
    assert sorted(shown) == sorted(load.key_paths())


def test_files_from_windows_and_loose_spelling_are_read():
    settings = load.parse('\ufeff[Scale-In]\r\nAfter = "5 min"\r\n'.encode(), "my.toml")
    assert settings.scale_in.after == 300


def test_all_errors_come_at_once_with_their_keys():
    message = refusal('max = 3\n[workers]\nmaks = 1\nmin = "x"\n[[schedule]]\nmin = 1')

    assert "max: unknown key; did you mean workers.max?" in message
    assert "workers.maks: unknown key; did you mean workers.max?" in message
    assert "workers.min: 'x' is not a whole number" in message
    assert "schedule[1].cron: is required" in message


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("[workers]\nmin = 3\nmax = 2", "min (3) is above max (2)"),
        ("workers = 3", "start it with a line [workers]"),
        ("[schedule]\nmin = 1", "[[schedule]]"),
        ("[scale_in]\n[scale-in]", "twice"),
        ("[workers]\nmax = 1\nmax = 2\n", "appears twice"),
        ("[scale_in]\nafter = 5m", 'after = "5m"'),
        ("[scale_in]\nafter = \u201c5m\u201d", "left double quotation mark"),
        ("[workers]\nmax =\u00a05", "no-break space"),
        ("[workers]\rmax = 5\r", "carriage return"),
        ("```toml\n[workers]\n```", "Markdown fence"),
        ("[workers", "[section]"),
        ("[workers]".encode("utf-16"), "UTF-8"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a = " + "9" * 5000, "too long"),
        ("#" * (load.LARGEST_FILE + 1), "256 KiB"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_refusal_names_the_cause(content, words):
    assert words in refusal(content)


@pytest.mark.parametrize("part", ["a", ' "a.\\"" ', "'a'"])
@pytest.mark.parametrize("shape", ["{} = 1", "[{}]", "a = {{ {} = 1 }}"])
def test_an_endless_dotted_key_never_reaches_the_parser(part, shape, monkeypatch):
    monkeypatch.delattr(tomllib, "loads")
    key = ".".join([part] * (200_000 // (len(part) + 1)))
    assert "key of over 20 parts in line 2" in refusal("\n" + shape.format(key))


def test_a_line_of_many_urls_is_no_dotted_key():
    urls = ", ".join(['"json://a.b.example.com/x.y"'] * 100)
    assert len(load.parse(f"alerts.urls = [{urls}]".encode(), "my.toml").alerts.urls) == 100


def test_a_flood_of_errors_is_cut_short():
    message = refusal("".join(f"k{number}=1\n" for number in range(20_000)))
    assert message.splitlines()[21:] == ["  and 19,980 more"]


@pytest.mark.parametrize("shape", ["{0} = 1", "[{0}]\n[{0}]", "{0}- = 1\n{0}_ = 1"])
def test_a_long_key_is_not_repeated_whole(shape):
    assert len(refusal(shape.format("k" * 100_000))) < 500


@pytest.mark.parametrize(
    "line", ["urls = [slack://hush]", 'urls = ["slack://hush", 1]', 'url = "a://hush"']
)
def test_a_refusal_repeats_no_alert_url(line):
    assert "hush" not in refusal(f"[alerts]\n{line}")


def test_only_a_named_file_must_exist(system_folder):
    assert load.load(None) == Settings()
    with pytest.raises(UsageError, match="No such file"):
        load.load(system_folder / "config.toml")


def test_a_project_has_its_own_file_and_the_option_wins(system_folder):
    (system_folder / "config.toml").write_text('project = "first"\nworkers.max = 2')
    (system_folder / "shop.toml").write_text("workers.max = 3")

    found = [load.load(None, project) for project in (None, "shop", "other")]

    assert [(s.project, s.workers.max) for s in found] == [("first", 2), ("shop", 3), ("other", 2)]


@pytest.mark.parametrize(
    "words", ["--project ../shop history", "history --limit 0", "simulate --cores 0"]
)
def test_a_bad_option_is_named(words, tmp_path):
    done = Scaler(None, tmp_path).run(*words.split())
    assert (done.returncode, re.search(r"--\w+", words)[0] in done.stderr) == (2, True)
