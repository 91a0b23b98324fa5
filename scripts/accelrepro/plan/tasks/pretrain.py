"""`pretrain`: causal language-model training on text."""

from collections.abc import Collection
from typing import Any

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator, model_validator

from accelrepro.plan.tasks.base import Task
from accelrepro.plan.tasks.training import SPLIT, NextTokenSettings


class PretrainSettings(NextTokenSettings):
    max_length: int | None = Field(
        None,
        ge=2,
        description="A longer document is cut into several rows. Unless set: the model's context, "
        "up to 1,024 tokens",
    )
    append_eod: bool = Field(False, description="End each document with the tokenizer's end token")
    concatenate: bool = Field(
        False,
        description="Join the documents and cut them into rows of `max_length`, as Megatron does",
    )
    reset_attention_mask: bool = Field(
        False, description="With `concatenate`: keep attention within each document"
    )
    split: list[NonNegativeFloat] | None = Field(
        None,
        min_length=2,
        max_length=3,
        description="Megatron's shares, such as `949,50,1`: the documents in their order, for "
        "training, held out and for a last test. In place of `held_out`",
    )
    workers: PositiveInt | None = Field(
        None, description="Processes that tokenise the data. Unless set: one a core"
    )

    @field_validator("split", mode="before")
    @classmethod
    def _shares(cls, split: Any) -> Any:
        return [share.strip() for share in split.split(",")] if isinstance(split, str) else split

    @model_validator(mode="after")
    def _rows_can(self) -> "PretrainSettings":
        if self.split and not all(self.split[:2]):
            raise ValueError("`split` needs a share to train on, and one to hold out.")
        if self.concatenate and self.packing:
            raise ValueError("`concatenate` fills every row, and leaves `packing` nothing to do.")
        if self.reset_attention_mask and not self.concatenate:
            raise ValueError("`reset_attention_mask` needs `concatenate: true`.")
        if self.reset_attention_mask and self.attention == "flash_attention_2":
            raise ValueError("FlashAttention-2 takes no mask. Use `packing`, or `attention: sdpa`.")
        return self

    def unused(self) -> Collection[str]:
        return [*super().unused(), "workers", *(SPLIT if self.split else [])]

    def preparation(self) -> dict[str, Any]:
        return self.model_dump(include={"append_eod", "workers"}, exclude_defaults=True)


TASK = Task(
    settings=PretrainSettings,
    stage="train",
    prepared_format="tokens",
    judge="loss",
    throughput="tokens_per_s",
    method_version=1,
    optional=("tokenizer",),
    needs_tokenizer=True,
    resumes=True,
    same_for_all_variants=(*SPLIT, "split", "eval_limit", "max_length", "append_eod"),
)
