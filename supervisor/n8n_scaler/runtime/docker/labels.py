"""The labels that Compose and Swarm put on what they make."""

from collections.abc import Mapping

PROJECT = "com.docker.compose.project"
SERVICE = "com.docker.compose.service"
NUMBER = "com.docker.compose.container-number"
CONFIG_HASH = "com.docker.compose.config-hash"
DEPENDS_ON = "com.docker.compose.depends_on"
ONE_OFF = "com.docker.compose.oneoff"
REPLACE = "com.docker.compose.replace"
VOLUME = "com.docker.compose.volume"
WORKING_DIR = "com.docker.compose.project.working_dir"
FILES = "com.docker.compose.project.config_files"
ENV_FILES = "com.docker.compose.project.environment_file"

SWARM_SERVICE = "com.docker.swarm.service.name"
SWARM_STACK = "com.docker.stack.namespace"


def is_replica(labels: Mapping[str, str]) -> bool:
    """Neither from `compose run` nor a `pre_start` hook, which has no config hash."""
    return CONFIG_HASH in labels and labels.get(ONE_OFF, "").lower() != "true"
