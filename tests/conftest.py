import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.environment import IN_LAB  # noqa: E402 (must follow the registration)


def pytest_collection_modifyitems(config, items):
    """Tests marked `lab` would disturb whatever else runs on a developer's own engine."""
    if IN_LAB:
        return
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("lab")])
    items[:] = [item for item in items if not item.get_closest_marker("lab")]
