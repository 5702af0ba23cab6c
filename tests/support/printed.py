"""Runs the commands in a message as a user would paste them, from another folder."""

import re
import subprocess


def run_printed(message):
    commands = re.findall(r"^ +(docker .*)$", message, re.M)
    assert commands, f"No command in:\n{message}"
    subprocess.run(["sh", "-ec", "\n".join(commands)], check=True, cwd="/", timeout=120)
