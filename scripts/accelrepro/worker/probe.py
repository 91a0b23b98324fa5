"""Decides in a second whether the device can really do what the settings ask."""

import importlib.util
import math
import time

import torch

from accelrepro.worker.job import Job
from accelrepro.worker.precision import DTYPES
from accelrepro.worker.protocol import Unsupported

# Native half precision is about as fast as fp32, or faster; emulation is 8 to 300 times slower.
_EMULATED_IF_SLOWER_BY = 4
_THEN_RETRY = "and run again with `--config retry=unsupported`"


def probe(job: Job) -> None:
    settings = job.settings
    job.observed["tf32"] = job.accelerator.allow_tf32(settings.allow_tf32)
    if (devices := getattr(settings, "devices", 1)) > job.accelerator.device_count():
        raise Unsupported(
            f"It needs {devices} devices, and this machine has {job.accelerator.device_count()}."
        )
    if getattr(settings, "quantization", "none") != "none":
        _require("bitsandbytes", "bitsandbytes")
    if getattr(settings, "attention", None) == "flash_attention_2":
        if job.device.type == "cpu":
            raise Unsupported("FlashAttention-2 has no kernel for a CPU.")
        _require("flash_attn", "flash-attn")
    if settings.precision != "fp32":
        emulation = _emulation(job, settings.precision)
        job.observed["emulated"] = emulation is not None
        if emulation and not settings.allow_emulation:
            raise Unsupported(emulation)


def _require(module: str, package: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise Unsupported(f"{package} is not installed. Install it, {_THEN_RETRY}.")


def _emulation(job: Job, precision: str) -> str | None:
    """Return the evidence that the device has no such arithmetic, if there is any."""
    lacking = f"This device has no native {precision}"
    if job.accelerator.lacks_precision(precision):
        return f"{lacking}."
    try:
        slowdown = _product_seconds(job, DTYPES[precision]) / _product_seconds(job, torch.float32)
    except (RuntimeError, TypeError) as error:
        raise Unsupported(f"{lacking}: {error}") from error
    if slowdown > _EMULATED_IF_SLOWER_BY:
        return f"{lacking}: a matrix product takes {slowdown:.0f} times as long as in fp32."
    return None


def _product_seconds(job: Job, dtype: torch.dtype) -> float:
    """Time a product in both memory layouts, as a forward and a backward pass need both."""
    matrix = torch.full((384, 384), 0.01, dtype=dtype, device=job.device)
    best, deadline = math.inf, time.perf_counter() + 0.3
    for attempt in range(200):
        job.accelerator.synchronize()
        started = time.perf_counter()
        torch.mm(torch.mm(matrix, matrix), matrix.T)
        job.accelerator.synchronize()
        best = min(best, time.perf_counter() - started)
        if attempt >= 2 and time.perf_counter() > deadline:
            break
    return best
