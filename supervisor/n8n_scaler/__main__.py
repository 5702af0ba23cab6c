"""The `n8n-scaler` command."""

import atexit
import gc


def main() -> None:
    # Imports make many objects and no garbage. Searching them for cycles, as they load and
    # again at exit, is a fifth of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    from n8n_scaler.cli import app

    app.main()


if __name__ == "__main__":
    main()
