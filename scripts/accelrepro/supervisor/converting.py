"""Gives an engine the model in its own format, converted once and kept in the cache."""

import os
import shutil
from pathlib import Path
from typing import Any

from accelrepro.files import lock, read_json, write_json
from accelrepro.plan.conversions import Conversion, conversion_for
from accelrepro.plan.schema import Plan, Run
from accelrepro.supervisor.inputs import ModelInputs, RunInputs, missing_model
from accelrepro.supervisor.workers import LOG, Outcome, Workers
from accelrepro.terminal import say

_KEPT = ("status", "reason", "crashed", "metrics", "packages")


def convert_for(plan: Plan, run: Run) -> None:
    """The rule's job. However it ends there is a manifest, so that the run can be a row."""
    conversion = conversion_for(plan, run, run.settings)
    assert conversion
    if reason := missing_model(plan, run):
        write_json(
            conversion.manifest, {"format_version": 1, "status": "skipped", "reason": reason}
        )
    else:
        _provide(Workers(plan, run), conversion, ModelInputs(plan, run))


def on_its_engine(
    workers: Workers, inputs: RunInputs, folder: Path, settings: dict[str, Any], **more: Any
) -> Outcome:
    """Run the task with these settings, on the converted model if its engine needs one."""
    spec, task = inputs.for_worker() | more, workers.run.task
    if not (conversion := conversion_for(workers.plan, workers.run, settings)):
        return workers.work(folder, task, settings, **spec)
    converted = _provide(workers, conversion, inputs.model)
    if converted["status"] != "ok":
        return {key: converted[key] for key in ("status", "reason", "crashed") if key in converted}
    model = str(conversion.folder / "model")
    spec["model"] |= {"folder": model, "weights": model, "adapters": [], "config": {}}
    outcome = workers.work(folder, task, settings, **spec)
    if outcome["status"] == "ok":
        outcome["phases_s"]["converting"] = converted["metrics"]["time_s"]
        facts = {name: converted["metrics"][name] for name in ("size_mib", "max_abs_error")}
        facts["packages"] = converted["packages"]  # they may have been upgraded since
        outcome["observed"] |= {"conversion": facts, "parameters": converted["parameters"]}
    return outcome


def _provide(workers: Workers, conversion: Conversion, model: ModelInputs) -> dict[str, Any]:
    """Only a whole conversion of these very weights is kept; any other is made again."""
    folder = conversion.folder
    source = {role: each["sha256"] for role, each in model.checksums().items()}
    held = lock(folder.with_name(f".{folder.name}.lock"))
    try:
        kept = read_json(conversion.manifest) if conversion.manifest.exists() else {}
        if kept.get("status") == "ok" and [kept["source"], kept["files"]] == [
            source,
            _sizes(folder),
        ]:
            return dict(kept)
        shutil.rmtree(folder, ignore_errors=True)
        say(f"converting the model of {workers.run.label} for {conversion.engine}")
        outcome = workers.work(
            folder,
            "convert",
            conversion.settings.model_dump(),
            model=model.for_worker(),
            data=str(folder),
            places={},
            for_engine=conversion.engine,
        )
        if outcome["status"] == "failed":
            outcome["reason"] = f"Converting the model: {outcome['reason']} See {folder / LOG}"
        manifest = {
            "format_version": 1,
            **{key: outcome[key] for key in _KEPT if key in outcome},
            "parameters": outcome.get("work", {}).get("parameters"),
            "source": source,
            "files": _sizes(folder),
        }
        write_json(conversion.manifest, manifest)
        return manifest
    finally:
        os.close(held)


def _sizes(folder: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in folder.glob("model/*") if file.is_file()}
