"""`pretrain`: causal language-model training on text."""

from pydantic import Field

from accelrepro.plan.tasks.base import Task
from accelrepro.plan.tasks.training import SPLIT, NextTokenSettings


class PretrainSettings(NextTokenSettings):
    max_length: int | None = Field(
        None,
        ge=2,
        description="A longer document is cut into several rows. Unless set: the model's context, "
        "up to 1,024 tokens",
    )


TASK = Task(
    settings=PretrainSettings,
    stage="train",
    prepared_format="tokens",
    judge="loss",
    throughput="tokens_per_s",
    method_version=1,
    needs_tokenizer=True,
    same_for_all_variants=(*SPLIT, "max_length"),
)
