"""The settings that the training tasks share."""

from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from accelrepro.plan.config import OneOrMany
from accelrepro.plan.tasks.base import LanguageSettings, ModelSettings, Settings
from accelrepro.plan.tasks.parallel import DataParallelSettings, ModelParallelSettings

SPLIT = ("held_out", "split_seed")
_ONLY_FOR = {"adamw": ["adam_beta1", "adam_beta2", "adam_epsilon"], "sgd": ["momentum"]}
_BEYOND_THE_TRAINER = (
    "packing", "skip_unused_logits", "concatenate", "processes", "nodes", "strategy", "optimizer",
    "min_learning_rate", "loss_scale", "share_prefixes", "fused_loss", "graphs",
)  # fmt: skip


class TrainingSettings(DataParallelSettings, ModelSettings):
    global_batch_size: PositiveInt | None = Field(
        None,
        description="Items in one update, reached by gradient accumulation. Unless set: "
        "`batch_size` for each replica of the model and each pipeline stage",
    )
    epochs: PositiveInt = Field(1, description="Passes over the training items")
    steps: PositiveInt | None = Field(None, description="Updates to make, in place of `epochs`")
    exit_step: PositiveInt | None = Field(
        None, description="End after so many updates, while the schedule still spans them all"
    )
    optimizer: Literal["adamw", "sgd"] = Field("adamw", description="SGD needs less memory")
    learning_rate: PositiveFloat = Field(2.5e-4, description="The peak learning rate")
    min_learning_rate: NonNegativeFloat = Field(0.0, description="Where the schedule ends")
    schedule: Literal["cosine", "linear", "constant"] = Field(
        "cosine", description="Of the learning rate, after the warm-up"
    )
    warmup_ratio: float = Field(0.05, ge=0, lt=1, description="Share of the updates that warm up")
    weight_decay: float = Field(0.0, ge=0, description="On all weights but biases and norms")
    adam_beta1: float = Field(0.9, ge=0, lt=1, description="AdamW's β₁")
    adam_beta2: float = Field(0.999, ge=0, lt=1, description="AdamW's β₂")
    adam_epsilon: PositiveFloat = Field(1e-8, description="AdamW's ε")
    momentum: float = Field(0.9, ge=0, lt=1, description="SGD's")
    max_grad_norm: float = Field(1.0, ge=0, description="Gradient clipping; 0 turns it off")
    loss_scale: PositiveInt = Field(
        65536, description="For fp16: the first loss scale, a power of two. An overflow halves it"
    )
    held_out: float = Field(0.1, gt=0, lt=1, description="Share of the data kept for testing")
    split_seed: int = Field(0, ge=0, lt=2**31, description="Chooses that share")
    eval_every: PositiveInt | None = Field(
        None, description="Updates between held-out losses. Unless set: a tenth of all"
    )
    save_every: PositiveInt | None = Field(
        None, description="Updates between checkpoints, besides config's `checkpoint_every_s`"
    )

    @model_validator(mode="after")
    def _recipe_adds_up(self) -> "TrainingSettings":
        at_once = (1 if self.batch_size == "auto" else self.batch_size) * self.replicas()
        if self.global_batch_size and self.global_batch_size % at_once:
            raise ValueError(
                "`global_batch_size` must be a multiple of `batch_size` × the replicas of the "
                f"model: {at_once}."
            )
        if self.min_learning_rate > self.learning_rate:
            raise ValueError("`min_learning_rate` is above `learning_rate`.")
        if self.loss_scale.bit_count() != 1:
            raise ValueError("`loss_scale` must be a power of two, or it would round gradients.")
        return self

    def unused(self) -> Collection[str]:
        return [
            *super().unused(),
            *(
                name
                for kind, names in _ONLY_FOR.items()
                if kind != self.optimizer
                for name in names
            ),
            *(["epochs"] if self.steps else []),
            *([] if self.precision == "fp16" else ["loss_scale"]),
        ]

    def left_to_tuning(self) -> list[str]:
        # Without `global_batch_size`, another batch makes other updates. That takes asking for.
        may_resize = self.global_batch_size or self.batch_size == "auto"
        return [name for name in super().left_to_tuning() if may_resize or name != "batch_size"]

    def makes(self) -> Literal["model", "adapter"] | None:
        return "model"


class NextTokenSettings(TrainingSettings, ModelParallelSettings, LanguageSettings):
    loop: Literal["accelerate", "trainer"] = Field(
        "accelerate",
        description="The kit's loop under Accelerate, or the `Trainer` of transformers, which "
        "takes one process, padded rows and AdamW",
    )
    packing: bool = Field(
        False, description="Lay a batch's rows end to end, with no attention across them"
    )
    skip_unused_logits: bool = Field(
        False, description="Compute logits only where there is a token to predict"
    )
    share_prefixes: bool = Field(
        False, description="Pack into one line without padding, and compute shared beginnings once"
    )
    fused_loss: bool = Field(
        False, description="Take the loss and its gradient without copying the logits"
    )
    graphs: bool = Field(
        False, description="Record each shape's forward and backward pass as a CUDA graph"
    )
    activation_checkpointing: bool = Field(
        False, description="Keep only each block's input, and compute the rest again going back"
    )
    dropout: float | None = Field(
        None, ge=0, lt=1, description="Every dropout rate of the model. Unless set: its config's"
    )
    eval_limit: PositiveInt | None = Field(
        None, description="Score at most so many held-out rows, spread evenly over them"
    )
    save_format: Literal["hf", "megatron"] = Field(
        "hf",
        description="Of `model/`. Megatron's shards follow `tensor_parallel` and "
        "`pipeline_parallel`",
    )

    @model_validator(mode="after")
    def _fast_paths_can(self) -> "NextTokenSettings":
        whole_model = {"tensor_parallel": 1, "pipeline_parallel": 1}
        self.needs("fused_layers", **whole_model, strategy="ddp")
        self.needs("fused_loss", **whole_model)
        self.needs(
            "share_prefixes", packing=True, skip_unused_logits=True, attention="sdpa", **whole_model
        )
        self.needs("graphs", share_prefixes=True, processes=1, nodes=1, strategy="ddp")
        self.needs("graphs", activation_checkpointing=False)
        return self

    @model_validator(mode="after")
    def _loop_can(self) -> "NextTokenSettings":
        changed = self.model_dump(include=set(_BEYOND_THE_TRAINER), exclude_defaults=True)
        if self.loop == "trainer" and changed:
            raise ValueError(f"`{'`, `'.join(changed)}` can be set only with `loop: accelerate`.")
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
