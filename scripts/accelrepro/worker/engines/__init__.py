"""The engines that run a language model for `generate`, `evaluate` and `perplexity`."""

import importlib
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from accelrepro.worker.engines.base import Engine


class Listed(NamedTuple):
    """What the plan, which has no torch, must know of an engine."""

    place: str  # `module:class` in this package
    format: str | None  # what a model is first converted to; `hf` is transformers' own
    quantizations: tuple[str, ...]
    spreads: bool = False  # over several `devices`


ENGINES = {
    "pytorch": Listed("pytorch:PyTorch", None, ("int8", "nf4", "fp4"), spreads=True),
    "onnxruntime": Listed("onnx:OnnxRuntime", "onnx", ("int8", "int4")),
    "llama.cpp": Listed("llama:LlamaCpp", "gguf", ("int8", "int4")),
    "tensorrt-llm": Listed("tensorrt:TensorRtLlm", "hf", (), spreads=True),
}


def engine_class(name: str) -> "type[Engine]":
    module, _, attribute = ENGINES[name].place.partition(":")
    found: type[Engine] = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
    return found
