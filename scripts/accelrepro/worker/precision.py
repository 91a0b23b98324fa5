"""The precision that was asked for, and the one that was really used."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

from accelrepro.worker.job import Job
from accelrepro.worker.protocol import Unsupported

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
PRECISIONS = {dtype: name for name, dtype in DTYPES.items()}


def arithmetic(job: Job, weights: torch.dtype) -> AbstractContextManager[Any]:
    """Return the context in which a model with such weights computes in the settings' precision."""
    dtype = DTYPES[job.settings.precision]
    return torch.autocast(job.device.type, dtype=dtype, enabled=weights != dtype)


@contextmanager
def observing_precision(job: Job, layer: torch.nn.Module) -> Iterator[None]:
    """Record the precision of the layer's output within, and refuse any but the one asked for."""
    seen: list[torch.dtype] = []
    hook = layer.register_forward_hook(lambda _layer, _inputs, output: seen.append(output.dtype))
    try:
        yield
    finally:
        hook.remove()
    confirm(job, precision=PRECISIONS[seen[-1]])


def confirm(job: Job, **observed: Any) -> None:
    """Record settings as they were seen on the device, and refuse those that were swapped."""
    job.observed.update(observed)
    for setting, seen in observed.items():
        if (asked := getattr(job.settings, setting, None)) not in (None, seen):
            raise Unsupported(f"`{setting}` is {asked}, but the model ran with {seen}.")
