"""The last check before any timed run: what can be known only once models are downloaded."""

from typing import Any

from accelrepro.errors import UserError
from accelrepro.files import read_json
from accelrepro.partition import check_split
from accelrepro.plan.schema import Input, Plan


def check_ready(plan: Plan) -> None:
    for run in (run for run in plan.pending() if run.task != "command"):
        sizes = [run.settings.get(name, 1) for name in ("tensor_parallel", "pipeline_parallel")]
        as_megatron = "megatron" in (run.settings.get("format"), run.settings.get("save_format"))
        if run.model and (as_megatron or sizes != [1, 1]) and (shape := _shape(plan, run.model)):
            try:
                check_split(shape, sizes[0], sizes[1], as_megatron)
            except UserError as error:
                raise UserError(f"{run.identity['study']}, {run.label}: {error}") from None


def _shape(plan: Plan, model: Input) -> dict[str, Any] | None:
    """Return config.json's values, unless the model has none or is no longer here."""
    shape = None
    if model.made_by:
        origin = plan.runs[model.made_by].model
        shape = _shape(plan, origin) if origin else None
    elif not model.download or model.download.manifest.exists():
        config = plan.find(model).folder / "config.json"
        shape = read_json(config) if config.exists() else None
    return shape and shape | model.options.get("config", {})
