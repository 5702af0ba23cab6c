"""How long a shutdown must be allowed to take."""

import math

# n8n gives Code tasks this share of its shutdown timeout.
CODE_TASK_SHARE = 0.8
# The next execution may be slower than the slowest so far.
MARGIN = 1.5
STEP = 30


def timeout_needed(longest_seconds: float) -> int:
    """The n8n shutdown timeout that such an execution needs: 45 s needs 90 s."""
    return max(1, math.ceil(longest_seconds * MARGIN / CODE_TASK_SHARE / STEP)) * STEP
