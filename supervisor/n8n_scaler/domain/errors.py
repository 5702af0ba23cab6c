"""Failures that the user can act on. Each message names the cause and the fix."""


class ScalerError(Exception):
    exit_status = 1


class UsageError(ScalerError):
    exit_status = 2
