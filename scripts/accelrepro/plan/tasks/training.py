"""The settings that the training tasks share."""

from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from accelrepro.plan.config import OneOrMany
from accelrepro.plan.tasks.base import LanguageSettings, ModelSettings, Settings

SPLIT = ("held_out", "split_seed")


class TrainingSettings(ModelSettings):
    processes: PositiveInt = Field(1, description="Data-parallel processes, one a device")
    global_batch_size: PositiveInt | None = Field(
        None,
        description="Items in one update, reached by gradient accumulation. Unless set: "
        "`batch_size` × `processes`",
    )
    epochs: PositiveInt = Field(1, description="Passes over the training items")
    steps: PositiveInt | None = Field(None, description="Updates to make, in place of `epochs`")
    learning_rate: PositiveFloat = Field(2.5e-4, description="AdamW's peak learning rate")
    schedule: Literal["cosine", "linear", "constant"] = Field(
        "cosine", description="Of the learning rate, after the warm-up"
    )
    warmup_ratio: float = Field(0.05, ge=0, lt=1, description="Share of the updates that warm up")
    weight_decay: float = Field(0.0, ge=0, description="On all weights but biases and norms")
    adam_epsilon: PositiveFloat = Field(1e-8, description="AdamW's ε")
    max_grad_norm: float = Field(1.0, ge=0, description="Gradient clipping; 0 turns it off")
    held_out: float = Field(0.1, gt=0, lt=1, description="Share of the data kept for testing")
    split_seed: int = Field(0, ge=0, lt=2**31, description="Chooses that share")
    eval_every: PositiveInt | None = Field(
        None, description="Updates between held-out losses. Unless set: a tenth of all"
    )

    @model_validator(mode="after")
    def _batches_divide(self) -> "TrainingSettings":
        at_once = self.batch_size * self.processes
        if self.global_batch_size and self.global_batch_size % at_once:
            raise ValueError(
                f"`global_batch_size` must be a multiple of `batch_size` × `processes`: {at_once}."
            )
        return self

    def unused(self) -> Collection[str]:
        return ["epochs"] if self.steps else []

    def makes(self) -> Literal["model", "adapter"] | None:
        return "model"


class NextTokenSettings(TrainingSettings, LanguageSettings):
    loop: Literal["accelerate", "trainer"] = Field(
        "accelerate",
        description="The kit's loop under Accelerate, or the `Trainer` of transformers, which "
        "takes one process and padded rows",
    )
    packing: bool = Field(
        False, description="Lay a batch's rows end to end, with no attention across them"
    )
    skip_unused_logits: bool = Field(
        False, description="Compute logits only where there is a token to predict"
    )

    @model_validator(mode="after")
    def _loop_can(self) -> "NextTokenSettings":
        if self.loop == "trainer" and (
            self.packing or self.skip_unused_logits or self.processes > 1
        ):
            raise ValueError(
                "`packing`, `skip_unused_logits` and `processes` need `loop: accelerate`."
            )
        if self.weights_precision == "fp16" and getattr(self, "method", "full") == "full":
            raise ValueError("fp16 weights cannot be trained. Remove `weights_precision`.")
        return self


class LoraSettings(Settings):
    lora_rank: PositiveInt = Field(8, description="Of the adapter")
    lora_alpha: PositiveFloat = Field(16, description="LoRA's output is scaled by alpha over rank")
    lora_dropout: float = Field(0.0, ge=0, lt=1, description="On LoRA's input")
    lora_targets: Annotated[list[str], OneOrMany] | None = Field(
        None,
        description="Names of the layers to adapt. Unless set: every linear or convolutional "
        "layer but the head, which in a Llama is all seven projections",
    )
