"""`check`: whether the device is to be trusted."""

from typing import Literal, NamedTuple

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from accelrepro.plan.tasks.base import Precision, Settings, Task, check_attention


class Check(NamedTuple):
    covers: str  # these two may name settings, as `{precision}`
    remedy: str  # if it fails
    is_basic: bool = False  # no setting avoids it


_ASK_THE_VENDOR = "Check that the driver matches this build of torch, or try the vendor's image."
_NO_TRAINING = f"Do not train on this device. {_ASK_THE_VENDOR}"

CHECKS = {
    "forward": Check("logits", f"Use no result from this device. {_ASK_THE_VENDOR}", True),
    "backward": Check("gradients", _NO_TRAINING, True),
    "optimizer": Check("clipping, AdamW and SGD", _NO_TRAINING, True),
    "loss_curve": Check("a short training run", _NO_TRAINING, True),
    "precision": Check("logits, gradients and training in {precision}", "Avoid {precision}."),
    "attention": Check("{attention} attention, forward and back", "Choose another `attention`."),
    "compile": Check("torch.compile, forward and back", "Leave `compile` off."),
    "quantization": Check("bitsandbytes' {quantization} layers", "Avoid {quantization}."),
    "collectives": Check(
        "all-reduce, all-gather, reduce-scatter and broadcast",
        "Keep `processes` at 1. Check the shared memory, and the links between the cards.",
    ),
    "on_device": Check(
        "that no work falls back to the CPU",
        f"Its times are partly the CPU's. {_ASK_THE_VENDOR}",
        True,
    ),
    "ceilings": Check("{precision} matrix products, and reading memory", _ASK_THE_VENDOR, True),
}


class CheckSettings(Settings):
    check: Literal[
        "forward", "backward", "optimizer", "loss_curve", "precision", "attention", "compile",
        "quantization", "collectives", "on_device", "ceilings",
    ] = Field("forward", description="What to check")  # fmt: skip
    precision: Precision = Field("fp32", description="Of the arithmetic: `fp32`, `bf16` or `fp16`")
    allow_emulation: bool = Field(False, description="Check a precision that is only emulated")
    allow_tf32: bool = Field(False, description="Allow TF32 convolutions, with fp16's tolerance")
    attention: Literal["eager", "sdpa", "flash_attention_2"] = Field(
        "eager", description="The attention kernel"
    )
    quantization: Literal["none", "int8", "nf4"] = Field(
        "none", description="For the check `quantization`"
    )
    processes: PositiveInt = Field(1, description="For the check `collectives`: 2 or more")
    time_limit_s: PositiveFloat = Field(120, description="After this, it is taken to hang")

    @model_validator(mode="after")
    def _settings_suit_the_check(self) -> "CheckSettings":
        if (self.check == "quantization") != (self.quantization != "none"):
            raise ValueError("`check: quantization` needs `quantization`, and no other takes it.")
        if (self.check == "collectives") != (self.processes > 1):
            raise ValueError("`check: collectives` needs `processes`, and no other takes it.")
        check_attention(self.attention, self.precision)
        return self


TASK = Task(
    settings=CheckSettings,
    stage="evaluate",
    prepared_format="as_it_is",
    judge="check",
    throughput="gflop_per_s",
    method_version=1,
    required=(),
    modality=None,
)
