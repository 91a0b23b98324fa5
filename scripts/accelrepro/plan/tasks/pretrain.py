"""`pretrain`: causal language-model training on text."""

from collections.abc import Collection
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from accelrepro.plan.tasks.base import Settings, Task


class PretrainSettings(Settings):
    loop: Literal["accelerate", "trainer"] = Field(
        "accelerate",
        description="The kit's loop under Accelerate, or the `Trainer` of transformers, which "
        "takes one process and padded rows",
    )
    processes: PositiveInt = Field(1, description="Data-parallel processes, one a device")
    global_batch_size: PositiveInt | None = Field(
        None,
        description="Rows in one update, reached by gradient accumulation. Unless set: "
        "`batch_size` × `processes`",
    )
    packing: bool = Field(
        False, description="Lay a batch's rows end to end, with no attention across them"
    )
    skip_unused_logits: bool = Field(
        False, description="Compute logits only where there is a token to predict"
    )
    epochs: PositiveInt = Field(1, description="Passes over the training rows")
    steps: PositiveInt | None = Field(None, description="Updates to make, in place of `epochs`")
    learning_rate: PositiveFloat = Field(2.5e-4, description="AdamW's peak learning rate")
    schedule: Literal["cosine", "linear", "constant"] = Field(
        "cosine", description="Of the learning rate, after the warm-up"
    )
    warmup_ratio: float = Field(0.05, ge=0, lt=1, description="Share of the updates that warm up")
    weight_decay: float = Field(0.0, ge=0, description="On all weights but biases and norms")
    max_grad_norm: float = Field(1.0, ge=0, description="Gradient clipping; 0 turns it off")
    max_length: int | None = Field(
        None,
        ge=2,
        description="A longer document is cut into several rows. Unless set: the model's context, "
        "up to 1,024 tokens",
    )
    held_out: float = Field(0.1, gt=0, lt=1, description="Share of the documents kept for testing")
    split_seed: int = Field(0, ge=0, description="Chooses those documents")
    eval_every: PositiveInt | None = Field(
        None, description="Updates between held-out losses. Unless set: a tenth of all"
    )

    @model_validator(mode="after")
    def _combination(self) -> "PretrainSettings":
        if self.loop == "trainer" and (
            self.packing or self.skip_unused_logits or self.processes > 1
        ):
            raise ValueError(
                "`packing`, `skip_unused_logits` and `processes` need `loop: accelerate`."
            )
        if self.weights_precision == "fp16":
            raise ValueError("fp16 weights cannot be trained. Remove `weights_precision`.")
        rows_at_once = self.batch_size * self.processes
        if self.global_batch_size and self.global_batch_size % rows_at_once:
            raise ValueError(
                f"`global_batch_size` must be a multiple of `batch_size` × `processes`, "
                f"which is {rows_at_once}."
            )
        return self

    def unused(self) -> Collection[str]:
        return ("epochs",) if self.steps else ()


TASK = Task(
    settings=PretrainSettings,
    stage="train",
    prepared_format="tokens",
    judge="loss",
    throughput="tokens_per_s",
    method_version=1,
    needs_tokenizer=True,
    same_for_all_variants=("held_out", "split_seed", "max_length"),
)
