"""Durations counted in buckets that each are a fifth wider than the last. Part of the format."""

import bisect
import itertools
import math
from collections.abc import Iterable
from functools import partial

# Bucket 0 is everything below this.
SHORTEST = 0.02
BUCKETS_PER_DOUBLING = 4
# About four days.
LAST_BUCKET = 96
_UPPER_EDGES = [SHORTEST * 2 ** (n / BUCKETS_PER_DOUBLING) for n in range(LAST_BUCKET)]
bucket = partial(bisect.bisect, _UPPER_EDGES)


def add(counts: list[int], seconds: float, number: int = 1) -> None:
    index = bucket(seconds)
    counts.extend([0] * (index + 1 - len(counts)))
    counts[index] += number


def of(durations: Iterable[float]) -> list[int]:
    indexes = list(map(bucket, durations))
    counts = [0] * (max(indexes, default=-1) + 1)
    for index in indexes:
        counts[index] += 1
    return counts


def merge(histograms: Iterable[list[int]]) -> list[int]:
    return list(map(sum, itertools.zip_longest(*histograms, fillvalue=0)))


def middle(bucket: int) -> float:
    """Within 9% of every duration in the bucket."""
    return SHORTEST * math.pow(2, (bucket - 0.5) / BUCKETS_PER_DOUBLING) if bucket else 0.0


def quantile(counts: list[int], share: float) -> float:
    rank = share * sum(counts)
    totals = enumerate(itertools.accumulate(counts))
    return next((middle(bucket) for bucket, total in totals if total >= rank), 0.0)
