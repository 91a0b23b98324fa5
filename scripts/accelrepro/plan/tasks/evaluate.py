"""`evaluate`: multiple-choice questions."""

from collections.abc import Collection
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from accelrepro import placeholders
from accelrepro.data import prompts
from accelrepro.plan.tasks.base import Task
from accelrepro.plan.tasks.inference import InferenceSettings


class EvaluateSettings(InferenceSettings):
    of_pytorch = (*InferenceSettings.of_pytorch, "share_prefixes", "api")

    scoring: Literal["letter", "text", "generate"] = Field(
        "letter",
        description="Compare the letters' log-probabilities, compare those of the choices' text, "
        "or find the answer in generated text",
    )
    prompt: str | None = Field(
        None,
        description="A template with `{question}`, `{choices}`, `{subject}` and `{A}` to `{J}`",
    )
    preamble: str = Field("", description="Text before the examples; it may use `{subject}`")
    shots: NonNegativeInt = Field(0, description="Solved examples before each question")
    api: Literal["generate", "pipeline"] = Field(
        "generate", description="For `scoring: generate`: `model.generate` or `pipeline`"
    )
    max_new_tokens: PositiveInt = Field(16, description="For `scoring: generate`")
    extractor: Literal["first_answer", "last_character"] = Field(
        "first_answer", description="For `scoring: generate`: how the answer is found"
    )
    share_prefixes: bool = Field(
        False,
        description="Compute once what a batch's questions, or a question's choices, begin with",
    )

    @model_validator(mode="after")
    def _tree_can(self) -> "EvaluateSettings":
        self.needs("share_prefixes", attention="sdpa", devices=1)
        if self.share_prefixes and self.scoring == "generate":
            raise ValueError("`share_prefixes` needs `scoring` letter or text.")
        return self

    @field_validator("prompt")
    @classmethod
    def _prompt_is_a_template(cls, template: str | None) -> str | None:
        if template is not None:
            prompts.check_template(template)
        return template

    @field_validator("preamble")
    @classmethod
    def _preamble_is_a_template(cls, template: str) -> str:
        prompts.check_line_breaks(template)
        placeholders.check(template, ["subject"])
        return template

    def unused(self) -> Collection[str]:
        return () if self.scoring == "generate" else ("api", "max_new_tokens", "extractor")

    def preparation(self) -> dict[str, Any]:
        by_text = self.scoring == "text"
        return {
            "template": self.prompt or (prompts.TEXT if by_text else prompts.LETTER),
            "preamble": self.preamble,
            "shots": self.shots,
            "by_text": by_text,
        }

    def check_inputs(self, roles: Collection[str]) -> None:
        if self.shots and "examples" not in roles:
            raise ValueError("`shots` needs `examples`, a file of solved questions.")


TASK = Task(
    settings=EvaluateSettings,
    stage="evaluate",
    prepared_format="questions",
    judge="accuracy",
    throughput="items_per_s",
    method_version=1,
    optional=("examples",),
)
