"""`perplexity`: how well a model predicts a text."""

from typing import Any

from pydantic import Field, PositiveInt, field_validator, model_validator

from accelrepro.data.prompts import check_line_breaks
from accelrepro.plan.tasks.base import BatchSize, Task
from accelrepro.plan.tasks.inference import InferenceSettings


class PerplexitySettings(InferenceSettings):
    batch_size: BatchSize = Field(1, description="Windows in one forward pass, or `auto`")
    window: int | None = Field(
        None, ge=2, description="Tokens seen at once. Unless set: the model's context, up to 1,024"
    )
    stride: PositiveInt | None = Field(
        None, description="Tokens from one window's start to the next. Unless set: `window`"
    )
    separator: str | None = Field(
        None, description="Join the data's rows with this text, instead of reading a file whole"
    )

    @field_validator("separator")
    @classmethod
    def _separator_is_as_meant(cls, separator: str | None) -> str | None:
        check_line_breaks(separator or "")
        return separator

    @model_validator(mode="after")
    def _no_gaps(self) -> "PerplexitySettings":
        if self.stride and self.window and self.stride > self.window:
            raise ValueError("a `stride` longer than `window` would skip text. Shorten it.")
        return self

    def preparation(self) -> dict[str, Any]:
        return {"separator": self.separator}


TASK = Task(
    settings=PerplexitySettings,
    stage="evaluate",
    prepared_format="text",
    judge="perplexity",
    throughput="tokens_per_s",
    method_version=1,
    same_for_all_variants=("separator",),
)
