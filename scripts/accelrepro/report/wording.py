"""Numbers and settings in the words that the report and the terminal use."""

import json
import math
from collections.abc import Mapping
from typing import Any

from accelrepro.language import term, tr

UNKNOWN = "–"


def heading(metric: str | None) -> str:
    headings = {
        None: tr("Rate"),
        "time_s": tr("Time, s"),
        "speedup": tr("Speed-up"),
        "tokens_per_s": tr("Tokens/s"),
        "decode_tokens_per_s": tr("Decode tokens/s"),
        "items_per_s": tr("Questions/s"),
        "images_per_s": tr("Images/s"),
        "eval_loss": tr("Held-out loss"),
        "accuracy": tr("Accuracy"),
        "perplexity": tr("Perplexity"),
        "mib_per_s": "MiB/s",
        "max_abs_error": tr("Largest error"),
    }
    return headings.get(metric, metric or "")


def quality(judge: str, value: float | None) -> str:
    formats = {"loss": loss, "accuracy": percent, "classification": percent, "conversion": error}
    return (formats | {"reported": number}).get(judge, perplexity)(value)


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


def counted(count: int, plural: str) -> str:
    noun = term(plural)
    return f"{count:,} {noun.removesuffix('s') if count == 1 else noun}"


def value_as_yaml(value: Any) -> str:
    is_word = isinstance(value, str) and value.replace("_", "").isalnum()
    return value if is_word else json.dumps(value, ensure_ascii=False)


def settings(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}: {value_as_yaml(value)}" for name, value in values.items())
