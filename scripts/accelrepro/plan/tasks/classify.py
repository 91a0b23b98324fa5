"""`classify`: image classification."""

from collections.abc import Collection
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from accelrepro.plan.tasks.base import Task
from accelrepro.plan.tasks.training import SPLIT, LoraSettings, TrainingSettings


class ClassifySettings(LoraSettings, TrainingSettings):
    adapter: Literal["none", "lora", "pixel_branch"] = Field(
        "none",
        description="Train all weights; or freeze them and add LoRA inside the network, or a "
        "low-rank branch from the pixels to the logits",
    )
    classes: dict[str, NonNegativeInt] | None = Field(
        None,
        description="Class → the model's output for it, such as `{zebra: 340}`. Unless set, the "
        "model gets a new head",
    )
    image_size: PositiveInt | None = Field(
        None, description="Images are resized to this square. Unless set: the model's, or 224"
    )
    normalize: bool = Field(
        True, description="By the model's mean and deviation, or ImageNet's; else just to 0–1"
    )
    channels_last: bool = Field(False, description="The memory layout of images and kernels")
    compile: bool = Field(False, description="With `torch.compile`, before the clock starts")
    cache_images: bool = Field(False, description="Decode each training image once")
    cache_features: bool = Field(
        False, description="For `pixel_branch`: run the frozen network once for each image"
    )

    @model_validator(mode="after")
    def _combination(self) -> "ClassifySettings":
        if self.adapter == "pixel_branch" and not self.classes:
            raise ValueError("`adapter: pixel_branch` keeps the model's head, and needs `classes`.")
        if self.classes and len(set(self.classes.values())) < len(self.classes):
            raise ValueError("`classes` gives two classes the same output.")
        if self.cache_features and self.adapter != "pixel_branch":
            raise ValueError(
                "only `adapter: pixel_branch` leaves the features as they are to cache."
            )
        if self.compile and (self.replicas() > 1 or self.strategy != "ddp"):
            raise ValueError("`compile` takes one process, and no `strategy`.")
        if self.channels_last and self.strategy != "ddp":
            raise ValueError("`channels_last` needs `strategy: ddp`; the others flatten kernels.")
        if self.precision == "fp16" and self.strategy.startswith("zero"):
            raise ValueError("ZeRO's fp16 weights do not go with batch statistics. Use bf16.")
        if self.cache_features and self.strategy in ("zero3", "fsdp"):
            raise ValueError("`cache_features` needs the whole network in every process.")
        return self

    def unused(self) -> Collection[str]:
        of_lora = set(LoraSettings.model_fields)
        by_adapter = {
            "none": {"cache_features", *of_lora},
            "lora": {"cache_features"},
            "pixel_branch": of_lora - {"lora_rank"},
        }
        return [*super().unused(), *by_adapter[self.adapter]]

    def preparation(self) -> dict[str, Any]:
        return {"mapped_classes": sorted(self.classes or [])}

    def makes(self) -> Literal["model", "adapter"] | None:
        return "model" if self.adapter == "none" else "adapter" if self.adapter == "lora" else None


TASK = Task(
    settings=ClassifySettings,
    stage="train",
    prepared_format="images",
    judge="classification",
    throughput="images_per_s",
    method_version=1,
    optional=("test_data",),
    modality="images",
    resumes=True,
    same_for_all_variants=SPLIT,
)
