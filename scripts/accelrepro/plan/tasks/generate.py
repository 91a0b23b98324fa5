"""`generate`: text generation."""

from collections.abc import Collection
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from accelrepro.plan.tasks.base import BatchSize, Task
from accelrepro.plan.tasks.inference import InferenceSettings

_ONLY_FOR = {"sample": ["temperature", "top_k", "top_p"], "beam": ["num_beams"]}


class GenerateSettings(InferenceSettings):
    of_pytorch = (*InferenceSettings.of_pytorch, "static_cache", "compile", "graphs")

    batch_size: BatchSize = Field(1, description="Prompts in one call, or `auto`")
    decoding: Literal["greedy", "sample", "beam"] = Field(
        "greedy", description="The model's own generation defaults are never used"
    )
    temperature: PositiveFloat = Field(1.0, description="For `decoding: sample`")
    top_k: NonNegativeInt = Field(0, description="For `decoding: sample`; 0 turns it off")
    top_p: float = Field(1.0, gt=0, le=1, description="For `decoding: sample`")
    num_beams: int = Field(4, ge=2, description="For `decoding: beam`")
    no_repeat_ngram_size: NonNegativeInt = Field(0, description="0 turns it off")
    max_new_tokens: PositiveInt = Field(64, description="For each prompt")
    fixed_length: bool = Field(
        False, description="Go on past the end token, so that every variant does the same work"
    )
    prompt_length: PositiveInt | None = Field(
        None, description="Use prompts of so many random tokens, in place of `data`"
    )
    prompt_count: PositiveInt = Field(8, description="How many of those")
    template: Literal["none", "auto", "chat", "alpaca"] = Field(
        "none", description="How a prompt from `data` is wrapped, as in `finetune`"
    )
    system_prompt: str | None = Field(None, description="Goes before each prompt from `data`")
    quality_tokens: int = Field(
        224, ge=16, le=224, multiple_of=16, description="Of the fixed text that judges quality"
    )
    static_cache: bool = Field(
        False, description="Decode in the kit's own loop, on a cache that is allocated once"
    )
    compile: bool = Field(False, description="Compile the decode step, before the clock starts")
    graphs: bool = Field(False, description="Record the decode step as a CUDA graph, and replay it")

    @model_validator(mode="after")
    def _decode_path_can(self) -> "GenerateSettings":
        for setting in ("compile", "graphs"):
            self.needs(setting, static_cache=True, quantization="none")
        self.needs("static_cache", devices=1)
        if self.static_cache and self.attention == "flash_attention_2":
            raise ValueError("`static_cache` needs a mask, and FlashAttention-2 takes none.")
        if self.static_cache:
            self.needs("fused_layers", attention="sdpa", quantization="none")
            if self.fused_layers and self.weights_precision not in (None, self.precision):
                raise ValueError("`fused_layers` decodes only with weights in `precision`.")
        if self.decoding == "beam" and (self.static_cache or self.engine != "pytorch"):
            raise ValueError("`decoding: beam` needs `engine: pytorch`, without `static_cache`.")
        if self.no_repeat_ngram_size and self.engine == "tensorrt-llm":
            raise ValueError("`engine: tensorrt-llm` has no `no_repeat_ngram_size`.")
        return self

    @model_validator(mode="after")
    def _enough_prompts(self) -> "GenerateSettings":
        if self.prompt_length and self.batch_size != "auto" and self.batch_size > self.prompt_count:
            raise ValueError(
                f"{self.prompt_count} prompts cannot fill a batch of {self.batch_size}. Raise "
                "`prompt_count` on the experiment, so that every variant does the same work."
            )
        return self

    def unused(self) -> Collection[str]:
        others = [
            name for kind, names in _ONLY_FOR.items() if kind != self.decoding for name in names
        ]
        return [
            *others,
            *(["template", "system_prompt"] if self.prompt_length else ["prompt_count"]),
        ]

    def check_inputs(self, roles: Collection[str]) -> None:
        if ("data" in roles) == bool(self.prompt_length):
            raise ValueError("give either `data`, a file of prompts, or `prompt_length`.")


TASK = Task(
    settings=GenerateSettings,
    stage="infer",
    prepared_format="prompts",
    judge="decoding",
    throughput="decode_tokens_per_s",
    method_version=1,
    required=("model",),
    optional=("data",),
    same_for_all_variants=("quality_tokens",),
)
