"""`finetune`: instruction tuning."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, model_validator

from accelrepro.plan.config import OneOrMany
from accelrepro.plan.tasks.base import Task
from accelrepro.plan.tasks.training import SPLIT, LoraSettings, NextTokenSettings

_SHAPE_THE_ROWS = ("template", "system_prompt", "max_length")


class FinetuneSettings(LoraSettings, NextTokenSettings):
    method: Literal["lora", "full"] = Field("lora", description="Train an adapter, or all weights")
    quantization: Literal["none", "nf4", "fp4"] = Field(
        "none", description="Of the frozen weights: LoRA with `nf4` is QLoRA"
    )
    merge: bool = Field(
        False, description="Make `model/` a whole model, and keep the adapter in `adapter/`"
    )
    template: Literal["auto", "chat", "alpaca"] = Field(
        "auto", description="`auto` is the model's chat template if it has one, or else Alpaca's"
    )
    system_prompt: str | None = Field(None, description="For conversations that have none")
    max_length: int = Field(
        1024,
        ge=2,
        description="A conversation with more tokens is cut, or dropped if no answer is left",
    )
    sample_prompts: Annotated[list[str], OneOrMany] | None = Field(
        None, description="To answer before and after. Unless set: three held-out prompts"
    )
    sample_tokens: PositiveInt = Field(48, description="The most tokens in each of those answers")

    @model_validator(mode="after")
    def _combination(self) -> "FinetuneSettings":
        if self.method == "full" and self.quantization != "none":
            raise ValueError("quantised weights cannot be trained. Use `method: lora`.")
        is_divided = self.strategy != "ddp" or self.tensor_parallel * self.pipeline_parallel > 1
        if is_divided and self.quantization != "none":
            raise ValueError("quantised weights cannot be divided. Use `strategy: ddp` alone.")
        if self.method == "lora" and self.lora_dropout and self.tensor_parallel > 1:
            raise ValueError("`lora_dropout` does not go with `tensor_parallel`.")
        self.needs("graphs", quantization="none")
        if self.save_format == "megatron" and self.makes() == "adapter":
            raise ValueError("Megatron's layout holds no adapter. Set `merge: true`.")
        return self

    def unused(self) -> Collection[str]:
        of_lora = [*LoraSettings.model_fields, "merge"] if self.method == "full" else []
        return [*super().unused(), *of_lora]

    def preparation(self) -> dict[str, Any]:
        return self.model_dump(include=set(_SHAPE_THE_ROWS))

    def makes(self) -> Literal["model", "adapter"]:
        return "adapter" if self.method == "lora" and not self.merge else "model"


TASK = Task(
    settings=FinetuneSettings,
    stage="train",
    prepared_format="chats",
    judge="loss",
    throughput="tokens_per_s",
    method_version=1,
    optional=("tokenizer",),
    needs_tokenizer=True,
    resumes=True,
    same_for_all_variants=(*SPLIT, "eval_limit", *_SHAPE_THE_ROWS),
)
