"""How the benchmarks show a figure that was measured several times."""

from collections.abc import Sequence
from statistics import median


def spread(values: Sequence[float], form: str, unit: str = "") -> str:
    """Return the median, with the smallest and the largest value in brackets."""
    ends = f" ({min(values):{form}} to {max(values):{form}})" if len(values) > 1 else ""
    return f"{median(values):{form}}{unit}{ends}" if len(values) else ""
