"""The settings that the inference tasks share."""

from typing import ClassVar, Literal

from pydantic import Field, PositiveInt, model_validator

from accelrepro.plan.tasks.base import LanguageSettings
from accelrepro.worker.engines import ENGINES


class InferenceSettings(LanguageSettings):
    of_pytorch: ClassVar[tuple[str, ...]] = (
        "attention", "weights_precision", "fused_layers", "onednn", "reuse_memory",
    )  # fmt: skip

    engine: Literal["pytorch", "onnxruntime", "llama.cpp", "tensorrt-llm"] = Field(
        "pytorch", description="What runs the model. The kit converts it first, once"
    )
    quantization: Literal["none", "int8", "int4", "nf4", "fp4"] = Field(
        "none",
        description="Of the weights. `pytorch` has bitsandbytes' `int8`, whose layers take their "
        "input in fp16, `nf4` and `fp4`; `onnxruntime` and `llama.cpp` have `int8` and `int4`",
    )
    devices: PositiveInt = Field(1, description="Spread the model over so many devices")

    @model_validator(mode="after")
    def _engine_can(self) -> "InferenceSettings":
        listed, engine = ENGINES[self.engine], f"`engine: {self.engine}`"
        if self.quantization not in ("none", *listed.quantizations):
            has = ", ".join(listed.quantizations) or "none"
            raise ValueError(f"{engine} has no `quantization: {self.quantization}`; it has {has}.")
        if self.devices > 1 and not listed.spreads:
            raise ValueError(f"{engine} takes one device.")
        self.needs("fused_layers", devices=1)
        changed = self.model_dump(include=set(self.of_pytorch), exclude_defaults=True)
        if changed.get("weights_precision") == self.precision:
            del changed["weights_precision"]
        if self.engine != "pytorch" and changed:
            raise ValueError(f"`{'`, `'.join(changed)}` can be set only with `engine: pytorch`.")
        return self
