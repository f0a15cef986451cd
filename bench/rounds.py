"""Contenders take turns, since a shared machine's speed drifts from minute to minute."""

import argparse
from collections.abc import Sequence
from statistics import median

FEWEST = 5


def add_rounds(parser: argparse.ArgumentParser, default: int = FEWEST) -> None:
    def rounds(text: str) -> int:
        if int(text) < FEWEST:
            raise argparse.ArgumentTypeError(f"give at least {FEWEST}")
        return int(text)

    parser.add_argument("--rounds", type=rounds, default=default, help="turns for each")


def summary(values: Sequence[float], digits: int = 2) -> str:
    """Return the median of the rounds, with their range."""
    low, middle, high = (f"{pick(values):.{digits}f}" for pick in (min, median, max))
    return f"{middle} ({low} to {high})"


def ratios(theirs: Sequence[float], ours: Sequence[float], digits: int = 2) -> str:
    """Return the summary of each round's ratio."""
    return summary([a / b for a, b in zip(theirs, ours, strict=True)], digits)
