"""The real `n8n-scaler` command, driven as a user drives it."""

import json
import os
import re
import signal
import subprocess

from tests.support.environment import EXECUTABLE
from tests.support.waiting import wait_until


class Process:
    """A command in the background, with stdout and stderr in one file."""

    def __init__(self, command, log_file, **options):
        self._log_file = log_file
        # A shell's background job ignores SIGINT and passes that on, which would disable Ctrl-C.
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        with log_file.open("w") as output:
            self.popen = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
            )
        self.pid = self.popen.pid

    @property
    def log(self):
        return self._log_file.read_text(errors="replace")

    @property
    def running(self):
        return self.popen.poll() is None

    def wait_for_log(self, pattern, timeout=30, *, after=0):
        """Return the first match of a regular expression, from offset `after` in the log on."""
        __tracebackhide__ = True

        def search():
            was_running = self.running
            match = re.search(pattern, self.log[after:])
            assert match or was_running, f"Exited {self.popen.returncode} before /{pattern}/"
            return match

        return wait_until(search, timeout, f"/{pattern}/ in the log", interval=0.02)

    def wait(self, timeout=60):
        return self.popen.wait(timeout)

    def stop(self, signal_number=signal.SIGTERM, timeout=30):
        """Signal it, and return its exit status."""
        self.popen.send_signal(signal_number)
        return self.wait(timeout)

    def kill(self):
        return self.stop(signal.SIGKILL)


class Scaler:
    def __init__(self, project, folder, secrets=(), executable=EXECUTABLE):
        """With `project` None, the scaler is left to find the stack itself."""
        self.project = project
        self.folder = folder
        self.secrets = list(secrets)
        self.executable = executable
        self.state_dir = folder / "state"
        self.config_file = folder / "config.toml"
        self.env = {"N8N_SCALER_STATE_DIR": str(self.state_dir), "COLUMNS": "200"}
        self.daemon = None
        self._background = []
        self._finished = []

    def configure(self, toml):
        self.config_file.write_text(toml)

    def run(self, *arguments, timeout=300, check=False, input="", env=None):
        """Run a command to its end, and return the CompletedProcess."""
        done = subprocess.run(
            self._command(arguments),
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
            **self._options(env),
        )
        self._finished.append(done)
        assert not (check and done.returncode), f"{arguments}: {done.stdout}{done.stderr}"
        return done

    def spawn(self, *arguments, env=None):
        """Start a command in the background, and return its Process."""
        log_file = self.folder / f"{len(self._background)}-{arguments[0]}.log"
        self._background.append(Process(self._command(arguments), log_file, **self._options(env)))
        return self._background[-1]

    def start(self, config=None, *flags, wait=True, env=None):
        """Start the daemon, and wait until `status` sees it."""
        if config is not None:
            self.configure(config)
        daemon = self.daemon = self.spawn("run", *flags, env=env)

        def is_up():
            assert daemon.running, f"The daemon exited {daemon.popen.returncode}:\n{daemon.log}"
            return json.loads(self.run("status", "--json").stdout)["daemon"]["running"]

        if wait:
            wait_until(is_up, 30, "the daemon to answer", ignore=json.JSONDecodeError)
        return daemon

    @property
    def log(self):
        return self.daemon.log

    def wait_for_log(self, pattern, timeout=30, *, after=0):
        __tracebackhide__ = True
        return self.daemon.wait_for_log(pattern, timeout, after=after)

    def stop(self):
        return self.daemon.stop()

    def kill(self):
        return self.daemon.kill()

    def reload(self):
        self.daemon.popen.send_signal(signal.SIGHUP)

    def status(self):
        done = self.run("status", "--json", timeout=60)
        assert done.stdout, f"status exited {done.returncode}: {done.stderr}"
        return json.loads(done.stdout)

    def wait_for_status(self, predicate, timeout=30, what=None):
        """Return the first status for which the predicate is true."""
        __tracebackhide__ = True

        def matching():
            status = self.status()
            return predicate(status) and status

        return wait_until(matching, timeout, what or "a status", interval=0.5, explain=self.status)

    def wait_for_states(self, *states, timeout=30):
        """Wait until the workers have these public states, in any order; return the workers."""
        __tracebackhide__ = True

        def matches(status):
            return sorted(worker["state"] for worker in status["workers"]) == sorted(states)

        return self.wait_for_status(matches, timeout, f"workers that are {states}")["workers"]

    def scale(self, count):
        self.run("scale", str(count), check=True)

    def wait_for_reason(self, reason, timeout=30):
        __tracebackhide__ = True
        return self.wait_for_status(
            lambda status: (status["decision"] or {}).get("reason") == reason, timeout, reason
        )

    def transcript(self):
        """The output of all background commands and of the last few others."""
        parts = [(each.popen.args, each.log) for each in self._background]
        parts += [(done.args, done.stdout + done.stderr) for done in self._finished[-3:]]
        return "\n".join(f"$ {' '.join(command)}\n{output}" for command, output in parts)

    def close(self):
        for process in self._background:
            process.kill()

    def assert_clean_output(self):
        __tracebackhide__ = True
        outputs = [process.log for process in self._background]
        outputs += [done.stdout + done.stderr for done in self._finished]
        for output in outputs:
            for forbidden in ("Traceback (most recent call last)", *self.secrets):
                assert forbidden not in output, f"The scaler printed {forbidden!r}:\n{output}"

    def _command(self, arguments):
        project = ["--project", self.project] if self.project else []
        config = ["--config", self.config_file] if self.config_file.exists() else []
        return [str(part) for part in (self.executable, *project, *config, *arguments)]

    def _options(self, env):
        inherited = {key: value for key, value in os.environ.items() if key != "N8N_SCALER_CONFIG"}
        return {"cwd": self.folder, "env": inherited | self.env | (env or {})}
