import pytest

from n8n_scaler.cli.init import write
from n8n_scaler.config.load import parse
from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.export.config import render
from tests.support.described_stack import PROJECT, sound_facts


def test_the_config_names_the_project_and_changes_nothing_else():
    facts = sound_facts(workers=2, env={"QUEUE_BULL_REDIS_HOST": "a\n[workers]\nmin = 9"})
    text = render(facts.stack, facts.settings, facts.capacity)

    assert parse(text.encode(), "init") == Settings(project=PROJECT)
    assert "# min = 2\n# max = 5\n" in text


def test_a_file_is_overwritten_only_when_forced(tmp_path):
    path = tmp_path / "new" / "config.toml"
    write(path, "first", force=False)
    with pytest.raises(ScalerError, match="--force"):
        write(path, "second", force=False)
    assert path.read_text() == "first"

    write(path, "second", force=True)
    assert path.read_text() == "second"


def test_an_unwritable_place_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ScalerError, match=r"Cannot write .*Not a directory.*--config"):
        write(tmp_path / "file" / "config.toml", "", force=True)
