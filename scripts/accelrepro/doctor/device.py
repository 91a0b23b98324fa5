"""The devices that the worker finds, and the checks of the study `port-check` on them."""

import shutil
from collections.abc import Iterator
from typing import Any

from accelrepro.analysis.referee import BUSY_ABOVE
from accelrepro.doctor.asking import FOLDER, Answer, Asker
from accelrepro.doctor.lines import Line
from accelrepro.files import read_json, write_json
from accelrepro.plan.expand import find_study, load_study
from accelrepro.plan.tasks.check import CHECKS
from accelrepro.worker.protocol import FAILURES, OUTCOME

_TO_START_AND_END_S = 30  # a check keeps its own time limit; this is for one that cannot


def shipped_checks() -> dict[str, dict[str, Any]]:
    (experiment,) = load_study(find_study("port-check"), "quick").experiments.values()
    return {name: each.settings.model_dump() for name, each in experiment.variants.items()}


def examine(asker: Asker, accelerator: str) -> Iterator[Line]:
    answer = asker.ask("devices", ["-m", "accelrepro.worker.describe", accelerator])
    if not (hardware := answer.last_json()):
        yield Line(accelerator, "failed", answer.trouble(), f"See {answer.log}")
        return
    yield Line(hardware["accelerator"], "ok", _described(hardware))
    for name, settings in shipped_checks().items():
        line = _check(asker, hardware, name, settings)
        yield line
        if settings["check"] == "forward" and line.outcome == "timed out":
            yield Line("other checks", "skipped", "Each would wait as long.")
            break
    shutil.rmtree(asker.scratch, ignore_errors=True)


def _described(hardware: dict[str, Any]) -> str:
    memory = hardware["device_memory_mib"]
    count = hardware["cores"] if hardware["accelerator"] == "cpu" else hardware["devices"]
    what = "cores of" if hardware["accelerator"] == "cpu" and count > 1 else "×"
    facts = [f"{count} {what} {hardware['device']}", memory and f"{memory / 1024:.0f} GiB"]
    return ", ".join(filter(None, [*facts, hardware["runtime"]]))


def _check(asker: Asker, hardware: dict[str, Any], name: str, settings: dict[str, Any]) -> Line:
    processes, folder = settings["processes"], FOLDER / name
    if processes > hardware["cores" if hardware["accelerator"] == "cpu" else "devices"]:
        return Line(name, "unsupported", f"There is no room here for {processes} processes.")
    threads = max(1, hardware["cores"] // processes)
    spec = {
        "format_version": 1,
        "task": "check",
        "settings": settings,
        "accelerator": hardware["accelerator"],
        "threads": threads,
        "scratch": str(asker.scratch),
        "model": {},
        "places": {},
        **dict.fromkeys(("data", "output", "checkpoints"), str(folder)),
        "checkpoint_every_s": 0,
        "machine_lock": str(folder / "lock"),
    }
    write_json(folder / "spec.json", spec)
    arguments = ["-m", "accelrepro.worker", str(folder / "spec.json")]
    limit_s = settings["time_limit_s"] + _TO_START_AND_END_S
    answer = asker.ask(name, arguments, limit_s, processes, threads)
    # When one process fails, the others crash for want of it.
    outcomes = map(read_json, [*folder.glob(OUTCOME), *sorted(folder.glob(FAILURES))])
    outcome = min(outcomes, key=lambda each: each.get("crashed", False), default=None)
    return _line(name, settings, outcome, answer)


def _line(name: str, settings: dict[str, Any], outcome: Any, answer: Answer) -> Line:
    check = CHECKS[settings["check"]]
    remedy = f"{check.remedy.format(**settings)} See {answer.log}"
    if outcome is None:
        if answer.ending.timed_out or answer.ending.exit_status < 0:
            how = "timed out" if answer.ending.timed_out else "crashed"
            return Line(name, how, answer.trouble(), remedy)
        return Line(name, "crashed", f"It exited with {answer.ending.exit_status}.", remedy)
    if outcome["status"] == "unsupported":
        return Line(name, "unsupported", outcome["reason"])
    if outcome["status"] == "out_of_memory":  # with models this small, something else holds it
        return Line(name, "failed", "It ran out of memory.", "End whatever else uses the device.")
    if outcome["status"] != "ok":
        reason = f"{outcome['reason'].rstrip('.')}."
        return Line(name, outcome["status"].replace("_", " "), reason, remedy)
    metrics = outcome["metrics"]
    within = f"error {metrics['error']:.2g} (limit {metrics['tolerance']:.2g})"
    units = {"gflop_per_s": f"GFLOP/s in {settings['precision']}", "gb_per_s": "GB/s of reading"}
    rates = ", ".join(f"{metrics[k]:,.1f} {unit}" for k, unit in units.items() if metrics.get(k))
    if rates and (load := answer.ending.other_load or 0) > BUSY_ABOVE:
        rates += f", while other programs took {load:.0%} of the cores"
    return Line(name, "ok", f"{rates or check.covers.format(**settings)}; {within}")
