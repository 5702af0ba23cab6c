"""A dump of n8n's Postgres, and the command that restores it.

Both run in the server's own container, whose tools match its version, as its administrator: n8n's
own user may not be allowed to create a database.
"""

import os
import shlex
from pathlib import Path, PurePosixPath

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.n8n.endpoints import DatabaseEndpoint
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.interface import Runtime

DEFAULT_PORT = 5432
# A migration that someone else has begun would make the dump wait for good.
LOCK_WAIT = "60s"
WITHOUT = "then deploy without --backup"


class BackupFailed(ScalerError):
    pass


class Backup:
    def __init__(self, runtime: Runtime, database: DatabaseEndpoint | None, file: Path) -> None:
        """Writes nothing, and raises for whatever is sure to fail."""
        if database is None:
            raise BackupFailed(
                "--backup needs Postgres, and this n8n uses SQLite. Stop n8n, copy its .n8n "
                f"folder, start it again, and {WITHOUT}."
            )
        self._runtime, self._server = runtime, _server_of(runtime, database)
        self.database, self.file = database.database, file.absolute()
        # The dump gets its name only when it is whole.
        self._draft = Path(f"{self.file}.partial")
        self._refuse_to_overwrite(self.file, self._draft)
        if not (self.file.parent.is_dir() and os.access(self.file.parent, os.W_OK | os.X_OK)):
            raise BackupFailed(
                f"The backup cannot be written: {self.file.parent} is not a folder that you may "
                "write to. Give --backup another file."
            )
        port = database.addresses[0][1] if database.addresses else DEFAULT_PORT
        # The password is filled in inside the container, so no command line shows it.
        self._login = (
            f'export PGUSER={shlex.quote(self._administrator())} PGPASSWORD="$POSTGRES_PASSWORD"'
        )
        self._login += "" if port == DEFAULT_PORT else f" PGPORT={port}"

    def write(self) -> int:
        """Returns the file's size. A failure leaves no file."""
        dump = f"exec pg_dump --no-password --format=custom --lock-wait-timeout={LOCK_WAIT}"
        script = f"{self._login} PGDATABASE={shlex.quote(self.database)}; {dump}"
        try:
            descriptor = os.open(self._draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                with os.fdopen(descriptor, "wb") as draft:
                    done = self._runtime.execute_to_file(self._server, ["sh", "-c", script], draft)
                    os.fsync(draft)
                if done.status != 0:
                    said = " ".join(done.text.split())[-400:] or f"exit status {done.status}"
                    raise BackupFailed(f"The backup failed: {said}")
                self._refuse_to_overwrite(self.file)
                self._draft.rename(self.file)
            finally:
                self._draft.unlink(missing_ok=True)
            return self.file.stat().st_size
        except OSError as error:
            raise BackupFailed(f"Cannot write {self.file}: {error.strerror}.") from None

    def restore_command(self) -> str:
        """The database is made anew, since a migration's new tables would outlive a plain restore.

        It is one command, so that nothing is dropped if the file cannot be opened.
        """
        script = (
            f"{self._login}; dropdb --if-exists --force -- {shlex.quote(self.database)} && "
            "pg_restore --create --exit-on-error --dbname=template1"
        )
        command = shlex.join(["docker", "exec", "-i", self._server.name, "sh", "-c", script])
        return f"{command} < {shlex.quote(str(self.file))}"

    def _administrator(self) -> str:
        env = self._server.env
        path = env.get("POSTGRES_USER_FILE")
        from_file = (self._runtime.read_file(self._server, path) or "").strip() if path else ""
        return env.get("POSTGRES_USER") or from_file or "postgres"

    @staticmethod
    def _refuse_to_overwrite(*paths: Path) -> None:
        for path in filter(os.path.lexists, paths):
            raise BackupFailed(
                f"{path} exists, and a backup never overwrites anything. Move it away, or give "
                "--backup the name of a new file."
            )


def _server_of(runtime: Runtime, database: DatabaseEndpoint) -> Container:
    server = database.container
    if server is None:
        raise BackupFailed(
            f"Postgres at {database.label} is not a container on this host, so --backup cannot "
            f"dump it. Take a snapshot at your provider, or run pg_dump yourself, {WITHOUT}."
        )
    if not server.running:
        raise BackupFailed(
            f"{server.name} is not running, so it cannot be backed up. Start it with "
            f"`docker compose up -d {server.service}`."
        )
    programs = (PurePosixPath(line.partition(" ")[0]).name for line in runtime.processes(server))
    if not any(program.startswith("postgres") for program in programs):
        raise BackupFailed(
            f"n8n connects to {server.name}, which is a pooler or a proxy and not Postgres itself. "
            f"Run pg_dump on the server behind it, {WITHOUT}."
        )
    return server
