"""The `n8n-scaler` command, and how a failure ends it."""

import atexit
import gc
import os
import signal
import sys

lazy from n8n_scaler.cli import daemon
lazy from n8n_scaler.cli.app import app
lazy from n8n_scaler.domain.errors import ScalerError


def main() -> None:
    # Imports make many objects and no garbage. Searching them for cycles, as they load and
    # again at exit, is a fifth of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        if daemon.PARSED in os.environ:
            daemon.run()
        else:
            app(prog_name="n8n-scaler")
    except ScalerError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except OSError as error:
        about = f"Cannot use {error.filename}" if error.filename else "The system refused"
        print(f"{about}: {error.strerror or error}.", file=sys.stderr)
        sys.exit(1)


if __name__ == "__main__":
    main()
