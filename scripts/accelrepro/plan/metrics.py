"""The metrics that a claim can be about: which task gives them, of what kind, in which unit."""

from typing import Literal

Kind = Literal["accuracy", "quality", "count", "time", "rate", "memory", "speedup"]

SPEEDUPS = ("speedup", "time_saved_percent")
OF_A_CLASS = ("errors", "initial_errors")
OF_EVERY_TASK = ("time_s", "peak_memory_mib", *SPEEDUPS)
_TRAINING = ("train_loss", "eval_loss", "initial_eval_loss", "steps", "scaling_efficiency")
_NEXT_TOKEN = (*_TRAINING, "tokens_per_s", "test_loss", "utilisation")
OF_TASK: dict[str, tuple[str, ...]] = {
    "pretrain": _NEXT_TOKEN,
    "finetune": (*_NEXT_TOKEN, "trained_parameters"),
    "classify": (
        *_TRAINING, *OF_A_CLASS, "images_per_s", "accuracy", "initial_accuracy", "train_accuracy",
        "items", "first_epoch_s", "later_epoch_s", "trained_parameters",
    ),
    "generate": (
        "ttft_ms", "ttft_p95_ms", "time_per_token_ms", "time_per_token_p95_ms", "new_tokens",
        "decode_tokens_per_s", "decode_p95_tokens_per_s", "tokens_per_s",
        "tokens_per_s_with_prompt", "perplexity", "bandwidth_share",
    ),
    "evaluate": ("accuracy", "items", "items_per_s", "unanswered"),
    "perplexity": ("perplexity", "tokens", "tokens_per_s"),
    "convert": ("max_abs_error", "mib_per_s", "size_mib", "tensors"),
    "check": ("error", "gflop_per_s", "gb_per_s"),
}  # fmt: skip

# The first ending that fits decides.
_ENDINGS: dict[Kind, tuple[str, ...]] = {
    "speedup": (*SPEEDUPS, "scaling_efficiency"),
    "rate": ("_per_s", "_per_s_with_prompt", "utilisation", "bandwidth_share"),
    "time": ("_s", "_ms"),
    "memory": ("memory_mib",),
    "accuracy": ("accuracy",),
    "quality": ("loss", "perplexity", "error", "size_mib"),
    "count": ("steps", "items", "tokens", "tensors", "parameters", "unanswered", "errors"),
}
_SECONDS = {"s": 1, "ms": 1e-3, "min": 60, "h": 3600}
_MEBIBYTES = {"MiB": 1, "GiB": 2**10, "MB": 1e6 / 2**20, "GB": 1e9 / 2**20}


def kind_of(metric: str, otherwise: Kind = "rate") -> Kind:
    """A name that says nothing, as a command's may, is taken to depend on the hardware."""
    return next((kind for kind, ends in _ENDINGS.items() if metric.endswith(ends)), otherwise)


def units_of(metric: str) -> dict[str, float]:
    """Return the units in which it may be written, its own first, each as a multiple of that."""
    kind = kind_of(metric)
    if metric in SPEEDUPS:
        return {"×": 1, "x": 1} if metric == "speedup" else {"%": 1}
    if kind == "time" and metric.endswith("_ms"):
        return {"ms": 1} | {unit: 1000 * size for unit, size in _SECONDS.items()}
    if kind == "time":
        return _SECONDS
    if metric.endswith("_mib"):
        return _MEBIBYTES
    if "_per_s" in metric:
        return {f"{metric.partition('_per_s')[0].rpartition('_')[2]}/s": 1}
    is_share = kind == "accuracy" or metric.endswith(("utilisation", "share", "efficiency"))
    return {"": 1, "%": 0.01} if is_share else {}
