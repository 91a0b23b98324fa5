"""The settings that the training tasks share."""

from collections.abc import Collection
from typing import Any, Literal

from accelrepro.api.settings.base import Settings, as_list, setting
from accelrepro.api.settings.model import LanguageSettings, ModelSettings
from accelrepro.api.settings.parallel import DataParallelSettings, ModelParallelSettings

_UPDATES_IN_A_TRIAL = 3
SPLIT = ("held_out", "split_seed")
_ONLY_FOR = {"adamw": ["adam_beta1", "adam_beta2", "adam_epsilon"], "sgd": ["momentum"]}
_NOT_FOR_THE_TRAINER = (
    "packing", "skip_unused_logits", "concatenate", "processes", "nodes", "strategy", "optimizer",
    "min_learning_rate", "loss_scale", "share_prefixes", "fused_loss", "graphs", "compile",
    "varlen_attention", "chunked_loss", "pad_vocabulary",
)  # fmt: skip


class TrainingSettings(DataParallelSettings, ModelSettings):
    global_batch_size: int | None = setting(
        None,
        "Items in one update, reached by gradient accumulation. Unless set: "
        "`batch_size` for each replica of the model and each pipeline stage",
        gt=0,
    )
    epochs: int = setting(1, "Passes over the training items", gt=0)
    steps: int | None = setting(None, "Updates to make, in place of `epochs`", gt=0)
    exit_step: int | None = setting(
        None, "Stop after this many updates, without shortening the schedule", gt=0
    )
    optimizer: Literal["adamw", "sgd"] = setting("adamw", "SGD needs less memory")
    learning_rate: float = setting(2.5e-4, "The peak learning rate", gt=0)
    min_learning_rate: float = setting(0.0, "Where the schedule ends", ge=0)
    schedule: Literal["cosine", "linear", "constant"] = setting(
        "cosine", "Learning-rate schedule after the warm-up"
    )
    warmup_ratio: float = setting(0.05, "Share of the updates that warm up", ge=0, lt=1)
    weight_decay: float = setting(0.0, "On all weights but biases and norms", ge=0)
    adam_beta1: float = setting(0.9, "AdamW's β₁", ge=0, lt=1)
    adam_beta2: float = setting(0.999, "AdamW's β₂", ge=0, lt=1)
    adam_epsilon: float = setting(1e-8, "AdamW's ε", gt=0)
    momentum: float = setting(0.9, "SGD's momentum", ge=0, lt=1)
    max_grad_norm: float = setting(1.0, "Gradient clipping; 0 turns it off", ge=0)
    loss_scale: int = setting(
        65536, "For fp16: the first loss scale, a power of two. An overflow halves it", gt=0
    )
    tf32_matmul: bool = setting(
        False, "Multiply fp32 matrices in TF32, as NVIDIA's GPUs can from Ampere on"
    )
    held_out: float = setting(0.1, "Share of the data kept for testing", gt=0, lt=1)
    split_seed: int = setting(0, "Seed for choosing the held-out data", ge=0, lt=2**31)
    eval_every: int | None = setting(
        None, "Updates between held-out losses. Unless set: a tenth of all", gt=0
    )
    save_every: int | None = setting(
        None, "Updates between checkpoints, besides config's `checkpoint_every_s`", gt=0
    )

    def validate(self) -> None:
        super().validate()
        at_once = (1 if self.has_auto_batch else self.batch_size) * self.replicas()
        if self.global_batch_size and self.global_batch_size % at_once:
            raise ValueError(
                "`global_batch_size` must be a multiple of `batch_size` × the replicas of the "
                f"model: {at_once}."
            )
        self.needs("tf32_matmul", precision="fp32")
        if self.min_learning_rate > self.learning_rate:
            raise ValueError("`min_learning_rate` is above `learning_rate`.")
        if self.loss_scale.bit_count() != 1:
            raise ValueError("`loss_scale` must be a power of two, or it would round gradients.")

    def unused(self) -> Collection[str]:
        others = [
            name for kind, names in _ONLY_FOR.items() if kind != self.optimizer for name in names
        ]
        return [
            *super().unused(),
            *others,
            *(["epochs"] if self.steps else []),
            *([] if self.precision == "fp16" else ["loss_scale"]),
        ]

    def left_to_tuning(self) -> list[str]:
        # Without `global_batch_size`, a new batch size changes the updates, so it needs `auto`.
        may_resize = self.global_batch_size or self.has_auto_batch
        return [name for name in super().left_to_tuning() if may_resize or name != "batch_size"]

    def makes(self) -> Literal["model", "adapter"] | None:
        return "model"

    def for_trial(self) -> dict[str, Any]:
        # At the full learning rate, so that a fault in the updates has a chance to show.
        last = dict.fromkeys(("exit_step", "eval_every"), _UPDATES_IN_A_TRIAL)
        return last | {"warmup_ratio": 0, "save_every": None}


class NextTokenSettings(TrainingSettings, ModelParallelSettings, LanguageSettings):
    loop: Literal["accelerate", "trainer"] = setting(
        "accelerate",
        "The kit's loop under Accelerate, or the `Trainer` of transformers, which "
        "takes one process, padded rows and AdamW",
    )
    packing: bool = setting(False, "Lay a batch's rows end to end, with no attention across them")
    skip_unused_logits: bool = setting(
        False, "Compute logits only where there is a token to predict"
    )
    share_prefixes: bool = setting(
        False, "Pack into one sequence without padding, and compute shared prefixes once"
    )
    varlen_attention: bool = setting(
        False, "With `packing`: use torch's variable-length flash attention in place of a mask"
    )
    fused_loss: bool = setting(False, "Take the loss and its gradient without copying the logits")
    chunked_loss: bool = setting(
        False, "Compute the head and the loss for a few tokens at a time, and never hold all logits"
    )
    pad_vocabulary: bool = setting(
        False, "Compute the head over a multiple of 64 words. The weights keep their size"
    )
    compile: bool = setting(False, "Compile the blocks and the loss, with the clock stopped")
    graphs: bool = setting(False, "Record the work on each shape of batch as a CUDA graph")
    activation_checkpointing: bool = setting(
        False, "Keep only each block's input, and recompute the rest in the backward pass"
    )
    dropout: float | None = setting(
        None, "Every dropout rate of the model. Unless set: its config's", ge=0, lt=1
    )
    eval_limit: int | None = setting(
        None, "Score at most this many held-out rows, spread evenly over them", gt=0
    )
    save_format: Literal["hf", "megatron"] = setting(
        "hf",
        "Format of `model/`. Megatron's shards follow `tensor_parallel` and `pipeline_parallel`",
    )
    megatron_names: Literal["core", "legacy"] = setting(
        "core", "The tensors' names: megatron-core's, or those of Megatron's legacy models"
    )

    def validate(self) -> None:
        super().validate()
        if self.megatron_names != "core" and not self.writes_megatron():
            raise ValueError("`megatron_names` needs `save_format: megatron`.")
        whole_model = {"tensor_parallel": 1, "pipeline_parallel": 1}
        self.needs("fused_layers", **whole_model, strategy="ddp")
        self.needs("fused_loss", **whole_model)
        self.needs(
            "share_prefixes", packing=True, skip_unused_logits=True, attention="sdpa", **whole_model
        )
        self.needs("varlen_attention", packing=True, share_prefixes=False)
        if self.varlen_attention and self.precision == "fp32":
            raise ValueError("`varlen_attention` needs `precision` bf16 or fp16.")
        self.needs("chunked_loss", fused_loss=False)
        for name in ("varlen_attention", "chunked_loss", "pad_vocabulary"):
            self.needs(name, **whole_model, strategy="ddp")
        for name in ("graphs", "compile"):
            self.needs(name, processes=1, nodes=1, strategy="ddp")
        self.needs("graphs", activation_checkpointing=False)
        changed = self.changed(_NOT_FOR_THE_TRAINER)
        if self.loop == "trainer" and changed:
            raise ValueError(f"`{'`, `'.join(changed)}` can be set only with `loop: accelerate`.")
        if self.weights_precision == "fp16" and getattr(self, "method", "full") == "full":
            raise ValueError("fp16 weights cannot be trained. Remove `weights_precision`.")

    def unused(self) -> Collection[str]:
        return [*super().unused(), *([] if self.writes_megatron() else ["megatron_names"])]

    def split_shares(self) -> list[float] | None:
        """Return the shares in which to split the documents in order, if not at random."""
        return None

    def writes_megatron(self) -> bool:
        return self.save_format == "megatron"


class LoraSettings(Settings):
    lora_rank: int = setting(8, "The adapter's rank", gt=0)
    lora_alpha: float = setting(16, "LoRA's output is scaled by alpha over rank", gt=0)
    lora_dropout: float = setting(0.0, "Dropout on LoRA's input", ge=0, lt=1)
    lora_targets: list[str] | None = setting(
        None,
        "Names of the layers to adapt. Unless set: every linear or convolutional "
        "layer but the head, which in a Llama is all seven projections",
        before=as_list,
    )
