"""What an image's name and labels say about it. An image built on another inherits the labels."""

import re
from collections.abc import Mapping

from n8n_scaler.runtime.container import Container

_TITLE, _VERSION = "org.opencontainers.image.title", "org.opencontainers.image.version"
_OUR_TITLES = re.compile(r"n8n|runners|n8n task runners( \(distroless\))?", re.I)
_OFFICIAL = r"(?:^|/)(?:n8nio|ghcr\.io/n8n-io)/(?:n8n|runners)"
_NUMBER = r"(\d+\.\d+\.\d+)"


def is_official(image: str) -> bool:
    return bool(re.search(rf"{_OFFICIAL}(?:$|[:@])", image))


def is_from_n8n(container: Container) -> bool:
    """Whether its image is n8n's or the runners', or built on one of them."""
    titled = _OUR_TITLES.fullmatch(container.labels.get(_TITLE, ""))
    return bool(titled) or is_official(container.image)


def is_for_runners(container: Container) -> bool:
    """Whether that image is the runners', which has no n8n in it."""
    return "runners" in (container.labels.get(_TITLE) or container.image).lower()


def version_of(container: Container) -> str | None:
    return version_in(container.image, container.labels)


def version_in(image: str, labels: Mapping[str, str]) -> str | None:
    """n8n's version, where the image is n8n's or the runners', or built on one of them."""
    titled = _OUR_TITLES.fullmatch(labels.get(_TITLE, ""))
    labelled = re.match(_NUMBER, labels.get(_VERSION, "")) if titled else None
    found = labelled or re.search(rf"{_OFFICIAL}:{_NUMBER}", image)
    return found[1] if found else None
