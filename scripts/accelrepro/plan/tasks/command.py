"""`command`: the user's own program."""

from collections.abc import Collection
from typing import Literal

from pydantic import ConfigDict, Field, PositiveInt, model_validator

from accelrepro import placeholders
from accelrepro.errors import suggest
from accelrepro.plan.tasks.base import Settings, Task

_FROM_THE_KIT = ("python", "output", "metrics", "model", "data")


class CommandSettings(Settings):
    """Any other key is the program's own setting, provided that `command` uses it."""

    model_config = ConfigDict(extra="allow")

    command: list[str] = Field(
        min_length=1,
        description="The program and its arguments, with `{setting}` placeholders; no shell",
    )
    quality_metric: str = Field(description="Which of the program's metrics judges quality")
    quality_direction: Literal["lower", "higher"] = Field(description="Which way is better")
    throughput_metric: str | None = Field(None, description="Which to show as throughput")
    processes: PositiveInt = Field(1, description="Copies to start under torchrun, one a device")

    @model_validator(mode="after")
    def _settings_are_placeholders(self) -> "CommandSettings":
        own, used = self.model_extra or {}, self._placeholders()
        for name, value in own.items():
            if name not in used or name in _FROM_THE_KIT:
                hint = suggest(name, [*used, *type(self).model_fields])
                raise ValueError(f"`command` has no use for the setting '{name}'. {hint}")
            if not isinstance(value, str | int | float):
                raise ValueError(f"'{name}' must be one number or one piece of text.")
        for argument in self.command:
            placeholders.check(argument, [*own, "processes", *_FROM_THE_KIT])
        return self

    def check_inputs(self, roles: Collection[str]) -> None:
        for role in {"model", "data"} & set(self._placeholders()) - set(roles):
            raise ValueError(f"`command` uses {{{role}}}, but the experiment has no `{role}`.")

    def _placeholders(self) -> list[str]:
        return [name for argument in self.command for name in placeholders.names_in(argument)]


TASK = Task(
    settings=CommandSettings,
    stage="train",
    prepared_format="as_it_is",
    judge="reported",
    throughput=None,
    method_version=1,
    required=(),
    optional=("model", "data", "inputs"),
    modality=None,
    same_for_all_variants=("quality_metric", "quality_direction", "throughput_metric"),
)
