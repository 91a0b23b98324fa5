"""The ways of dividing training among processes, each by a library's engine."""

import importlib
from typing import TYPE_CHECKING, Any

from accelrepro.worker.job import Job

if TYPE_CHECKING:
    from accelrepro.worker.training.strategies.base import Strategy

# Imported only when used: DeepSpeed alone takes seconds.
_STRATEGIES = {
    "replicated": "Replicated",
    "graphed": "Graphed",
    "zero": "Zero",
    "mesh": "Mesh",
    "pipeline": "Pipeline",
}


def strategy_for(job: Job) -> "type[Strategy]":
    name = _name(job.settings)
    module = importlib.import_module(f"{__name__}.{name}")
    strategy: type[Strategy] = getattr(module, _STRATEGIES[name])
    return strategy


def divides_the_model(settings: Any) -> bool:
    """Say whether the model may be too large for one device, so that the engine must place it."""
    return _name(settings) not in ("replicated", "graphed")


def _name(settings: Any) -> str:
    if getattr(settings, "graphs", False):
        return "graphed"
    if settings.strategy.startswith("zero"):
        return "zero"
    if getattr(settings, "pipeline_parallel", 1) > 1:
        return "pipeline"
    if settings.strategy == "fsdp" or getattr(settings, "tensor_parallel", 1) > 1:
        return "mesh"
    return "replicated"
