"""A trial is the run's own task, cut short, in a process that may die for want of memory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from accelrepro.analysis.quality import JUDGES
from accelrepro.analysis.results import Results
from accelrepro.files import digest, read_json_lines
from accelrepro.plan.schema import Tuning
from accelrepro.plan.tasks import TASKS
from accelrepro.plan.tasks.training import TrainingSettings
from accelrepro.plan.techniques import LOSSY, Step
from accelrepro.records import Record
from accelrepro.tuning.search import Search, Trial, batch_sizes

_UPDATES = 3
_NEW_TOKENS = 32
_ITEMS = {"generate": 2, "perplexity": 2}
_QUESTIONS_OR_HELD_OUT = 32

# Runs the task in a folder, with these settings, on so many items. It returns the outcome.
Work = Callable[[Path, dict[str, Any], int], dict[str, Any]]


class Trials:
    def __init__(self, task: str, settings: dict[str, Any], tuning: Tuning, work: Work) -> None:
        self._name, self._task, self._tuning, self._work = task, TASKS[task], tuning, work
        asked: Any = self._task.settings.model_validate(settings)
        self._trains = isinstance(asked, TrainingSettings)
        self.sizes = batch_sizes(settings, asked.replicas() if self._trains else 1)
        if "batch_size" in tuning.settings:
            usual = self._task.settings.model_fields["batch_size"].default
            settings = settings | {"batch_size": max(each for each in self.sizes if each <= usual)}
        self.settings = settings
        self._references: dict[int, Results] = {}

    def search(self) -> Search:
        return Search(self.settings, self._tuning.settings, self.sizes, self.is_valid, self.attempt)

    def is_valid(self, changes: Step) -> bool:
        try:
            changed = self._task.settings.model_validate(self.settings | changes)
        except ValidationError:
            return False
        return changes.keys().isdisjoint(changed.unused())

    def attempt(self, changes: Step) -> Trial:
        settings = self._cut_short(self.settings | changes)
        items = _ITEMS.get(self._name, _QUESTIONS_OR_HELD_OUT)
        items = items if self._trains else max(items, settings["batch_size"])
        folder = self._tuning.folder / digest(settings)[:10]
        record = Record(**self._work(folder, settings, items))
        if record.status != "ok":
            return Trial(changes, record.status, record.reason, record.crashed)

        predictions = folder / "predictions.jsonl"
        record.data = {"sha256": None}
        results = Results([record], read_json_lines(predictions) if predictions.exists() else [])
        reference = self._references.setdefault(settings["batch_size"], results)
        rate = record.metrics.get("tokens_per_s") or record.metrics[str(self._task.throughput)]
        return Trial(
            changes,
            "ok",
            rate=rate or 0.0,
            items=record.observed["items_available"],
            keeps_quality=not changes.keys() & LOSSY or self._holds(reference, results),
        )

    def _cut_short(self, settings: dict[str, Any]) -> dict[str, Any]:
        if self._trains:
            # At the full learning rate, so that a fault in the updates has a chance to show.
            short = {"exit_step": _UPDATES, "eval_every": _UPDATES, "warmup_ratio": 0}
            return settings | short | {"save_every": None}
        if self._name == "generate":
            length = min(settings["max_new_tokens"], _NEW_TOKENS)
            return settings | {"max_new_tokens": length, "fixed_length": True}
        return settings

    def _holds(self, reference: Results, results: Results) -> bool:
        """As the report judges, but that so few items can only show whether accuracy fell."""
        if results is reference:
            return True
        if results.first.work.get("updates") != reference.first.work.get("updates"):
            return False  # it is faster for having dropped some
        judge = JUDGES["loss" if self._trains else self._task.judge]
        changes = judge.changes(reference, results, self._tuning.tolerance)
        return bool(changes) and all(
            (change.estimate.value or 0) >= 0
            if change.higher_is_better
            else change.verdict == "held"
            for change in changes
        )
