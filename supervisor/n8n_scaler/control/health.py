"""The container's health check. With --print it gives the status to a command outside."""

import sys

from n8n_scaler.control import wire
from n8n_scaler.control.client import Client
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.runtime.contained import LONGEST_TICK


def main() -> None:
    try:
        status = Client(None).status()
    except ScalerError as error:
        sys.exit(str(error))
    if "--print" in sys.argv:
        sys.stdout.buffer.write(wire.encode(status))
    elif (status.daemon.reading_age_seconds or 0) > LONGEST_TICK:
        sys.exit("The daemon has stopped taking readings.")


if __name__ == "__main__":
    main()
