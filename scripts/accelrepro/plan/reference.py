"""Prints docs/reference.md from the schema: `python -m accelrepro.plan.reference`."""

import json
from collections.abc import Collection
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from accelrepro.plan.config import Config
from accelrepro.plan.study import DataSource, ExperimentKeys, ModelSource, StudyKeys, Tolerance
from accelrepro.plan.tasks import TASKS
from accelrepro.plan.tasks.base import Settings

_OPENING = """# Reference

Every key of config.yaml and of a study, as the schema has it. [config.md](config.md) and
[studies.md](studies.md) explain how they work together.
"""
_FRAME: dict[str, type[BaseModel]] = {
    "config.yaml": Config,
    "Study": StudyKeys,
    "Experiment": ExperimentKeys,
    "Model": ModelSource,
    "Data": DataSource,
    "Tolerance": Tolerance,
    "Settings of every task": Settings,
}


def reference() -> str:
    sections = [_section(title, model) for title, model in _FRAME.items()]
    shared = {_row(name, field) for name, field in Settings.model_fields.items()}
    sections += [_section(f"Settings of `{n}`", task.settings, shared) for n, task in TASKS.items()]
    return "\n".join([_OPENING, *sections])


def _section(title: str, model: type[BaseModel], leave_out: Collection[str] = ()) -> str:
    rows = [_row(name, field) for name, field in model.model_fields.items()]
    table = ["| Key | Default | Meaning |", "|---|---|---|"]
    return "\n".join(
        [f"## {title}", "", *table, *(row for row in rows if row not in leave_out), ""]
    )


def _row(name: str, field: FieldInfo) -> str:
    meaning = f"{field.description}."
    if choices := _choices(field.annotation):
        meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    return f"| `{field.alias or name}` | {_default(field)} | {meaning} |"


def _choices(annotation: Any) -> tuple[Any, ...]:
    if get_origin(annotation) is list:
        return _choices(get_args(annotation)[0])
    return get_args(annotation) if get_origin(annotation) is Literal else ()


def _default(field: FieldInfo) -> str:
    default = field.default
    if field.is_required():
        return "required"
    if default in (None, "", [], {}) or isinstance(default, BaseModel):
        return ""
    return f"`{json.dumps(default).replace(chr(34), '')}`"


if __name__ == "__main__":
    print(reference(), end="")
