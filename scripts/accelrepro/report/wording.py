"""Numbers and settings in the words that the report and the terminal use."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

UNKNOWN = "–"

METRIC_NAMES = {
    "tokens_per_s": "Tokens/s",
    "items_per_s": "Questions/s",
    "eval_loss": "Held-out loss",
    "accuracy": "Accuracy",
    "perplexity": "Perplexity",
}


def number(value: float | None) -> str:
    """Three significant digits, and never an exponent."""
    if value is None:
        return UNKNOWN
    rounded = float(f"{value:.3g}")
    decimals = 2 - math.floor(math.log10(abs(rounded))) if rounded else 0
    return f"{value:,.{max(decimals, 0)}f}"


def seconds(value: float | None) -> str:
    return UNKNOWN if value is None else f"{number(value)} s"


def times(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.2f}×" if value >= 0.1 else f"{value:.2g}×"


def metric(name: str, value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if name == "accuracy":
        return f"{value:.1%}"
    return f"{value:,.2f}" if name == "perplexity" else f"{value:.3f}"


def percent_range(low: float | None, high: float | None) -> str:
    return "" if low is None or high is None else f"{100 * low:.0f}–{high:.0%}"


def times_range(low: float | None, high: float | None) -> str:
    return "" if low is None or high is None else f"{low:.2f}–{high:.2f}×"


def words(code: str) -> str:
    return code.replace("_", " ")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str]) -> str:
    *rest, last = items
    return f"{', '.join(rest)} and {last}" if rest else last


def value_as_yaml(value: Any) -> str:
    is_word = isinstance(value, str) and value.replace("_", "").isalnum()
    return value if is_word else json.dumps(value, ensure_ascii=False)


def settings(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}: {value_as_yaml(value)}" for name, value in values.items())
