"""`convert`: a checkpoint in another format, verified."""

from collections.abc import Collection
from typing import Literal

from pydantic import Field, PositiveInt, model_validator

from accelrepro.plan.tasks.base import Precision, Settings, Task

_OF_MEGATRON = ("tensor_parallel", "pipeline_parallel", "vocab_multiple")


class ConvertSettings(Settings):
    format: Literal["hf", "megatron"] = Field(
        "hf", description="What to write: `hf` (safetensors) or `megatron`"
    )
    tensor_parallel: PositiveInt = Field(1, description="Megatron's ranks that share each layer")
    pipeline_parallel: PositiveInt = Field(1, description="Megatron's stages of layers")
    vocab_multiple: PositiveInt = Field(
        1,
        description="Megatron's `make_vocab_size_divisible_by`: the vocabulary is padded to a "
        "multiple of this times `tensor_parallel`",
    )
    weights_precision: Precision | None = Field(
        None, description="Cast to `fp32`, `bf16` or `fp16`. Unless set: the stored type"
    )
    seed: int = Field(0, ge=0, lt=2**31, description="For random weights")

    @model_validator(mode="after")
    def _only_megatron_is_split(self) -> "ConvertSettings":
        for name in self.unused():
            if getattr(self, name) != 1:
                raise ValueError(f"`{name}` needs `format: megatron`.")
        return self

    def unused(self) -> Collection[str]:
        return () if self.format == "megatron" else _OF_MEGATRON

    def makes(self) -> Literal["model"]:
        return "model"


TASK = Task(
    settings=ConvertSettings,
    stage="convert",
    prepared_format="as_it_is",
    judge="conversion",
    throughput="mib_per_s",
    method_version=1,
    required=("model",),
)
