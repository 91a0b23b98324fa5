"""Numbers and settings in the words that the report and the terminal use."""

import json
import math
from collections.abc import Mapping
from typing import Any

UNKNOWN = "–"

_HEADINGS = {
    "tokens_per_s": "Tokens/s",
    "decode_tokens_per_s": "Decode tokens/s",
    "items_per_s": "Questions/s",
    "images_per_s": "Images/s",
    "eval_loss": "Held-out loss",
    "accuracy": "Accuracy",
    "perplexity": "Perplexity",
    "mib_per_s": "MiB/s",
    "max_abs_error": "Largest error",
}


def heading(metric: str | None) -> str:
    return _HEADINGS.get(metric, metric) if metric else "Rate"


def number(value: float | None) -> str:
    """Three significant digits, and never an exponent."""
    if value is None:
        return UNKNOWN
    if isinstance(value, int):
        return whole(value)
    rounded = float(f"{value:.3g}")
    decimals = 2 - math.floor(math.log10(abs(rounded))) if rounded else 0
    return f"{value:,.{max(decimals, 0)}f}"


def seconds(value: float | None) -> str:
    return UNKNOWN if value is None else f"{number(value)} s"


def times(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.2f}×" if value >= 0.1 else f"{value:.2g}×"


def whole(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}"


def loss(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.3f}"


def error(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.2g}"


def percent(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.1%}"


def perplexity(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.2f}"


def percent_range(low: float | None, high: float | None) -> str:
    return "" if low is None or high is None else f"{100 * low:.0f}–{high:.0%}"


def times_range(low: float | None, high: float | None) -> str:
    return "" if low is None or high is None else f"{low:.2f}–{high:.2f}×"


def words(code: str) -> str:
    return code.replace("_", " ")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def value_as_yaml(value: Any) -> str:
    is_word = isinstance(value, str) and value.replace("_", "").isalnum()
    return value if is_word else json.dumps(value, ensure_ascii=False)


def settings(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}: {value_as_yaml(value)}" for name, value in values.items())
