"""Which image a copy runs: always the content that its source runs."""

from contextlib import suppress

from docker import APIClient
from docker.errors import NotFound

from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.client import Json, request
from n8n_scaler.runtime.docker.inspection import native


def inspect(api: APIClient, name: str) -> Json | None:
    with suppress(NotFound):
        # Engines before 28 ignore the parameter.
        return dict(request(api, "GET", f"/images/{name}/json", params={"manifests": 1}).json())
    return None


def content_id(image: Json) -> str:
    """What `Container.image_id` is for a container made from it."""
    for manifest in image.get("Manifests") or ():
        platform = (manifest.get("ImageData") or {}).get("Platform") or {}
        if manifest["Available"] and platform.get("architecture") == image["Architecture"]:
            return str(manifest["Descriptor"]["digest"])
    return str(image["Id"])


def differs_from_registry(api: APIClient, name: str) -> bool:
    """Whether a pull would bring anything. It asks only for the digest."""
    digest = api.inspect_distribution(name)["Descriptor"]["digest"]
    here = (inspect(api, name) or {}).get("RepoDigests") or ()
    return not any(each.endswith(f"@{digest}") for each in here)


def for_copy(api: APIClient, source: Container, by_name: bool) -> str | None:
    """None if a build has deleted it. A tag that has moved is an upgrade, left to `deploy`."""
    own, tagged = str(native(source)["Image"]), inspect(api, source.image)
    if tagged and (tagged["Id"] == own or content_id(tagged) == source.image_id):
        return source.image if by_name else str(tagged["Id"])
    return own if inspect(api, own) else None


def why_gone(source: Container) -> str:
    return (
        f"The image that {source.name} runs is gone: {source.image} was rebuilt or removed. "
        "Run `n8n-scaler deploy` to move to the new one."
    )
