"""What the plan knows of any task, and the groups of settings that tasks share."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from accelrepro.plan.document import Strict
from accelrepro.plan.techniques import TUNABLE

_SPELLINGS = {"float32": "fp32", "bfloat16": "bf16", "float16": "fp16"}

Precision = Annotated[
    Literal["fp32", "bf16", "fp16"],
    BeforeValidator(lambda value: _SPELLINGS.get(str(value).lower(), str(value).lower())),
]


def _number_or_auto(value: Any) -> Any:
    if str(value).lower() == "auto":
        return "auto"
    if not re.fullmatch(r"[1-9]\d*(\.0+)?", str(value)):
        raise ValueError(f"must be a whole number greater than 0, or `auto`, not {value!r}.")
    return int(float(value))


BatchSize = Annotated[int | Literal["auto"], BeforeValidator(_number_or_auto)]


class Settings(Strict):
    """A run's name covers only what differs from the defaults, so that a new setting renames no
    run. For the same reason, changing a default takes a new `method_version`."""

    def unused(self) -> Collection[str]:
        """Name the settings that have no effect, given the others."""
        return ()

    def preparation(self) -> dict[str, Any]:
        """Return the settings that shape the prepared data."""
        return {}

    def check_inputs(self, roles: Collection[str]) -> None:
        """Raise ValueError if the experiment's inputs do not suit these settings."""

    def makes(self) -> Literal["model", "adapter"] | None:
        """Say what the run leaves in `model/` for a later experiment to start from."""
        return None

    def left_to_tuning(self) -> list[str]:
        """Name the settings that trials on the device are to choose."""
        return []

    def in_effect(self) -> dict[str, Any]:
        return self.model_dump(exclude=set(self.unused()))

    def identity(self) -> dict[str, Any]:
        return self.model_dump(exclude=set(self.unused()), exclude_defaults=True)


class ModelSettings(Settings):
    precision: Precision = Field("fp32", description="Of the arithmetic: `fp32`, `bf16` or `fp16`")
    allow_emulation: bool = Field(
        False,
        description="Run a precision that the device only emulates, instead of reporting it as "
        "`unsupported`: its quality can be studied, its speed means nothing",
    )
    allow_tf32: bool = Field(
        False,
        description="Let an NVIDIA GPU do fp32 convolutions in TF32, as PyTorch and Keras do "
        "unless told otherwise",
    )
    batch_size: BatchSize = Field(
        8, description="Items in one forward pass of one process; `auto` is the fastest that fits"
    )
    seed: int = Field(0, ge=0, lt=2**31, description="For random weights, order, dropout, sampling")
    preset: Literal["fastest"] | None = Field(
        None,
        description="`fastest` turns on each technique that, in short trials, helps on this device "
        "and keeps quality. What the study sets itself stays",
    )
    reuse_memory: bool = Field(
        False, description="On a CPU: keep freed tensors' memory for the next ones"
    )
    huge_pages: bool = Field(
        False, description="On a CPU: have the allocator ask for transparent huge pages"
    )
    onednn: bool = Field(
        False, description="On a CPU: do fp32 matrix products with oneDNN, in place of MKL"
    )

    def left_to_tuning(self) -> list[str]:
        free = TUNABLE & type(self).model_fields.keys() - self.model_fields_set
        automatic = {"batch_size"} if self.batch_size == "auto" else set()
        return sorted(automatic | free if self.preset else automatic)

    def identity(self) -> dict[str, Any]:
        # Under a preset, a default that is written out is no longer the same as one that is not.
        kept = self.model_dump(include=TUNABLE & self.model_fields_set) if self.preset else {}
        return super().identity() | kept

    def needs(self, setting: str, **others: Any) -> None:
        """Raise ValueError if that switch is on, and the others are not as given."""
        for name, value in others.items():
            if getattr(self, setting) and getattr(self, name) != value:
                raise ValueError(f"`{setting}` needs `{name}: {str(value).lower()}`.")


def check_attention(attention: str, precision: Precision) -> None:
    if attention == "flash_attention_2" and precision == "fp32":
        raise ValueError("`attention: flash_attention_2` needs `precision` bf16 or fp16.")


class LanguageSettings(ModelSettings):
    weights_precision: Precision | None = Field(
        None,
        description="`fp32`, or the same as `precision`. Unless set: `fp32` for weights that are "
        "trained, otherwise `precision`",
    )
    attention: Literal["sdpa", "eager", "flash_attention_2"] = Field(
        "sdpa", description="The attention kernel"
    )
    fused_layers: bool = Field(
        False, description="Do the layers' work in fewer operations and passes over memory"
    )

    @model_validator(mode="after")
    def _precisions_agree(self) -> "LanguageSettings":
        if self.weights_precision not in (None, "fp32", self.precision):
            raise ValueError("`weights_precision` must be fp32 or the same as `precision`.")
        check_attention(self.attention, self.precision)
        return self


@dataclass(frozen=True)
class Task:
    settings: type[Settings]
    stage: Literal["convert", "train", "infer", "evaluate"]  # the rule that runs it
    prepared_format: str  # a key of accelrepro.data.prepare.PREPARERS
    judge: str  # a key of accelrepro.analysis.quality.JUDGES
    throughput: str | None  # the metric that the report shows as such
    # Raise it when a change makes old measurements wrong: every run of the task is made again.
    method_version: int
    required: tuple[str, ...] = ("model", "data")  # of an experiment's inputs
    optional: tuple[str, ...] = ()
    modality: Literal["text", "images"] | None = "text"  # of its model and data; None for any
    needs_tokenizer: bool = False  # to prepare its data
    resumes: bool = False  # from a checkpoint, if it is stopped
    same_for_all_variants: tuple[str, ...] = ()
