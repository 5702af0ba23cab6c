"""Fixtures for tests on real Docker and n8n; see docs/development.md."""

import contextlib

import pytest

from tests.support import shapes
from tests.support.containers import docker_client
from tests.support.lock import StackLock
from tests.support.project import remove_abandoned_projects
from tests.support.scaler import Scaler
from tests.support.stack import Stack

LOCK = StackLock()
SCALERS = pytest.StashKey[list]()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """Wait for the lock here, before pytest-timeout starts the test's clock."""
    if "stack_lock" in item.fixturenames:
        LOCK.acquire(announce=item.config.get_terminal_writer().line)
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and report.when == "call":
        for scaler in item.stash.get(SCALERS, []):
            report.sections.append(("n8n-scaler", scaler.transcript()))
        if stack := item.funcargs.get("stack"):
            # The test may have failed with the engine stopped.
            with contextlib.suppress(OSError):
                report.sections.append(("containers", stack.describe()))
    return report


@pytest.fixture(scope="session")
def docker():
    return docker_client()


@pytest.fixture(scope="session")
def stack_lock(docker):
    """The right to run n8n on this machine, until the session ends."""
    with LOCK:
        remove_abandoned_projects()
        yield


@pytest.fixture(scope="session")
def shared_stack(stack_lock, tmp_path_factory):
    """Fixtures of wider scope call `shared_stack.down()` to make room for a stack of their own."""
    stack = Stack(tmp_path_factory.mktemp("stack"))
    yield stack
    stack.down()


@pytest.fixture
def stack(shared_stack):
    """The shared stack. A test begins with `stack.start(...)`."""
    yield shared_stack
    shared_stack.clear()


@pytest.fixture
def own_stack(shared_stack, tmp_path_factory):
    """Takes the shared stack down; `own_stack(kind=Stack)` makes a project for this test alone."""
    shared_stack.down()
    with contextlib.ExitStack() as cleanup:

        def make(kind=Stack):
            project = kind(tmp_path_factory.mktemp("stack"))
            cleanup.callback(project.down)
            return project

        yield make


@pytest.fixture
def make_scaler(request, tmp_path_factory):
    """`make_scaler(project_name)` gives a scaler with its own state folder and config."""
    scalers = request.node.stash.setdefault(SCALERS, [])
    # Set up first means torn down last: a live daemon would refill a stack as it is cleared.
    for name in {"stack", "own_stack"}.intersection(request.fixturenames):
        request.getfixturevalue(name)

    def make(project, secrets=shapes.SECRETS, **options):
        scalers.append(Scaler(project, tmp_path_factory.mktemp("scaler"), secrets, **options))
        return scalers[-1]

    yield make
    for scaler in scalers:
        scaler.close()
    for scaler in scalers:
        scaler.assert_clean_output()


@pytest.fixture
def scaler(stack, make_scaler):
    return make_scaler(stack.name)
