import re
import tomllib

import pytest

from n8n_scaler.config import environment, load
from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.errors import UsageError
from tests.support.environment import REPOSITORY
from tests.support.scaler import Scaler


@pytest.fixture
def settings(tmp_path):
    def read(file="", project=None, **variables):
        (tmp_path / "my.toml").write_text(file)
        named = {f"N8N_SCALER_{name}": value for name, value in variables.items()}
        return load.load(tmp_path / "my.toml", project, named)

    return read


def refusal(settings, *arguments, **variables):
    with pytest.raises(UsageError) as caught:
        settings(*arguments, **variables)
    return str(caught.value)


def test_every_key_of_the_example_means_the_same_as_a_variable(settings):
    example = (REPOSITORY / "config.example.toml").read_text()
    text = re.sub(r"(?m)^# (?=\[\[?\w+\]\]?$|\w+ = )", "", example)
    table = tomllib.loads(text)
    del table["schedule"]
    variables = {"PROJECT": table.pop("project")}
    for section, keys in table.items():
        for key, value in keys.items():
            words = value if isinstance(value, list) else [value]
            variables[f"{section}_{key}".upper()] = " ".join(map(str, words))

    from_file = vars(load.parse(text.encode(), "example")) | {"schedule": ()}

    assert vars(settings(**variables)) == from_file


def test_a_variable_wins_over_the_file_and_the_option_over_both(settings):
    found = settings("[workers]\nmin = 2\nmax = 3", "shop", WORKERS_MAX="5", PROJECT="crm")
    assert (found.workers.min, found.workers.max, found.project) == (2, 5, "shop")


def test_a_list_is_split_at_spaces_and_never_at_commas(settings):
    assert settings(ALERTS_URLS=" a://x?to=1,2\nb://y").alerts.urls == ("a://x?to=1,2", "b://y")


def test_empty_variables_and_those_of_others_are_passed_over(settings):
    names = ["CONFIG", "STATE_DIR", "PYTHON", "IN_CONTAINER", "VERSION", "LAB", "EXECUTABLE"]
    assert settings(WORKERS_MAX=" ", **dict.fromkeys(names, "1")) == Settings()


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"WORKERS_MAX": "many"}, "N8N_SCALER_WORKERS_MAX: 'many' is not a whole number"),
        ({"WORKERS_MAKS": "3"}, "did you mean N8N_SCALER_WORKERS_MAX?"),
        ({"MAX_WORKERS": "3"}, "did you mean N8N_SCALER_WORKERS_MAX?"),
        ({"LIMITS_NOTHING_LIKE_IT": "3"}, "unknown setting"),
        ({"SCHEDULE_CRON": "* * * * *"}, "needs a config file"),
        ({"WORKERS_MIN": "3", "WORKERS_MAX": "2"}, "min (3) is above max (2)"),
    ],
)
def test_a_refusal_names_the_variable(settings, variables, words):
    said = refusal(settings, **variables)
    assert said.startswith("The environment has errors:") and words in said


def test_the_errors_of_both_sources_come_at_once_and_without_secrets(settings):
    said = refusal(settings, "[limits]\nnothing = 1", REDIS_URL="http://:hush@x")
    assert "my.toml or the environment has errors" in said and "hush" not in said
    assert "limits.nothing: unknown key; use one of cpu_percent, memory_reserve" in said
    assert "N8N_SCALER_REDIS_URL: is not a Redis address" in said


def test_a_flood_of_variables_is_cut_short(settings):
    said = refusal(settings, **{f"LOG_{number}{'X' * 500}": "1" for number in range(200)})
    assert said.endswith("and 180 more") and len(said) < 4000


def test_commands_read_the_environment(tmp_path):
    done = Scaler(None, tmp_path).run("history", env={f"{environment.PREFIX}LOG_FORMAT": "xml"})
    assert done.returncode == 2 and "N8N_SCALER_LOG_FORMAT" in done.stderr
