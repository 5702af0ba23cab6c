"""The product as users install it, away from the checkout."""

import subprocess
import sys

import pytest

from tests.support.environment import REPOSITORY, WHEELHOUSE
from tests.support.invariants import EAGER

OFFLINE = ("--quiet", "--no-index", "--find-links", WHEELHOUSE)


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--no-deps", REPOSITORY, cwd=folder)
    return next(folder.glob("n8n_scaler-*.whl"))


def git_url(_folder):
    return f"git+file://{REPOSITORY}"


@pytest.mark.parametrize("package", [wheel, pytest.param(git_url, marks=pytest.mark.long)])
def test_an_installed_package_scales_out_and_in(stack, make_scaler, tmp_path, package):
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    pip = (sys.executable, "-m", "pip", "--python", "venv/bin/python")
    run(*pip, "install", "--no-compile", *OFFLINE, package(tmp_path), cwd=tmp_path)
    scaler = make_scaler(stack.name, executable=tmp_path / "venv/bin/n8n-scaler")
    stack.start(concurrency=2)
    scaler.start(EAGER + "[workers]\nmax = 2")

    stack.burst(6, 1.5)
    scaler.wait_for_log("finished draining after")
    stack.assert_nothing_lost()
    stack.wait_workers(1)
