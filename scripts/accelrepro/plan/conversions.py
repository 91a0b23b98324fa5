"""The conversion that an engine needs first. It is kept in the cache, for any run to share."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelrepro.errors import UserError
from accelrepro.files import digest
from accelrepro.plan.schema import Plan, Run
from accelrepro.plan.tasks import TASKS
from accelrepro.plan.tasks.base import Settings
from accelrepro.plan.tasks.convert import OF_ENGINES, ConvertSettings
from accelrepro.plan.tasks.inference import InferenceSettings
from accelrepro.worker.engines import ENGINES


@dataclass(frozen=True)
class Conversion:
    engine: str
    settings: ConvertSettings
    folder: Path

    @property
    def manifest(self) -> Path:
        return self.folder / "converted.json"


def conversion_for(plan: Plan, run: Run, settings: Mapping[str, Any]) -> Conversion | None:
    # A command's `engine`, if it has such a setting, is its program's own.
    engine = "pytorch" if run.task == "command" else settings.get("engine", "pytorch")
    if not (kind := ENGINES[engine].format) or any(map(_is_export, plan.makers_of(run))):
        return None
    is_random = any(model.options.get("random_weights") for model in run.models)
    converting = ConvertSettings.model_validate(
        {
            "format": kind,
            "quantization": settings["quantization"],
            "weights_precision": settings["precision"],
            "seed": settings["seed"] if is_random else 0,
        }
    )
    where = plan.config.model_dump(include={"python", "container", "image", "base_image"})
    source = [run.identity["model"], plan.machine, plan.accelerator, where]
    source.append(TASKS["convert"].method_version)
    name = f"{kind}-{digest([*source, converting.identity()])[:12]}"
    return Conversion(engine, converting, plan.config.cache / "converted" / name)


def check_readable(maker: Run, task: str, variant: str, settings: Settings) -> None:
    """Refuse to hand what a study has exported to anything but its own engine."""
    if task == "command" or not _is_export(maker):
        return
    made, kind = maker.settings, maker.settings["format"]
    needed = {
        "engine": next(name for name, listed in ENGINES.items() if listed.format == kind),
        "quantization": made["quantization"],
        "precision": made["weights_precision"] or "fp32",
    }
    if not isinstance(settings, InferenceSettings):
        raise UserError(f"`{task}` cannot read {kind}. Name the model that it was made from.")
    if any(getattr(settings, name) != value for name, value in needed.items()):
        spelt = ", ".join(f"`{name}: {value}`" for name, value in needed.items())
        raise UserError(f"it is {kind}, so the variant '{variant}' must have {spelt}.")


def _is_export(maker: Run) -> bool:
    return maker.task == "convert" and maker.settings["format"] in OF_ENGINES
