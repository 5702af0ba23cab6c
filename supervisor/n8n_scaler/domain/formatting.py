"""Quantities as a person would write them."""

MIB = 2**20
GIB = 2**30


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def size(amount: float) -> str:
    return f"{amount / GIB:.1f} GiB" if abs(amount) >= GIB else f"{amount / MIB:.0f} MiB"


def span(seconds: float) -> str:
    for limit, unit, name in ((2 * 86400, 86400, "d"), (3600, 3600, "h"), (120, 60, "min")):
        if seconds >= limit:
            return f"{round(seconds / unit, 1):g} {name}"
    return f"{round(seconds, 1 if seconds < 10 else 0):g} s"


def printable(line: str) -> str:
    """Escapes what could move a terminal's cursor or forge another line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
