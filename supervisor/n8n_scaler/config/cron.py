"""Cron expressions and time zones."""


def expression(value: object) -> str:
    return str(value)


def time_zone(value: object) -> str:
    return str(value)
