"""Calls a function in a process of its own, so that what it imports leaves with it."""

import pickle
import subprocess
import sys
from collections.abc import Callable

from n8n_scaler.domain.errors import ScalerError


def call[T](function: Callable[[], T], timeout: float) -> T:
    """Raises the function's own ScalerError, or one that says why it could not be run."""
    command = [sys.executable, "-P", "-m", __name__]
    try:
        # Through a pipe, because its arguments may hold a password.
        done = subprocess.run(
            command, input=pickle.dumps(function), capture_output=True, timeout=timeout, check=True
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise ScalerError(f"A helper process failed: {error}") from None
    result: T | ScalerError = pickle.loads(done.stdout)
    if isinstance(result, ScalerError):
        raise result
    return result


def _main() -> None:
    answer, sys.stdout = sys.stdout.buffer, sys.stderr
    try:
        result = pickle.load(sys.stdin.buffer)()
    except ScalerError as error:
        result = error
    pickle.dump(result, answer)


if __name__ == "__main__":
    _main()
