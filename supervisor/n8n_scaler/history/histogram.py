"""Durations counted in buckets that each are a fifth wider than the last. Part of the format."""

import itertools
import math
from collections.abc import Iterable

# Bucket 0 is everything below this.
SHORTEST = 0.02
BUCKETS_PER_DOUBLING = 4
# About four days.
LAST_BUCKET = 96


def add(counts: list[int], seconds: float, number: int = 1) -> None:
    doublings = math.log2(seconds / SHORTEST) if seconds >= SHORTEST else -1
    bucket = min(LAST_BUCKET, max(0, math.floor(doublings * BUCKETS_PER_DOUBLING) + 1))
    counts.extend([0] * (bucket + 1 - len(counts)))
    counts[bucket] += number


def merge(histograms: Iterable[list[int]]) -> list[int]:
    return list(map(sum, itertools.zip_longest(*histograms, fillvalue=0)))


def middle(bucket: int) -> float:
    """Within 9% of every duration in the bucket."""
    return SHORTEST * math.pow(2, (bucket - 0.5) / BUCKETS_PER_DOUBLING) if bucket else 0.0


def quantile(counts: list[int], share: float) -> float:
    rank = share * sum(counts)
    totals = enumerate(itertools.accumulate(counts))
    return next((middle(bucket) for bucket, total in totals if total >= rank), 0.0)
