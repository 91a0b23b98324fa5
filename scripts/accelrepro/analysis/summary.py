"""reports/summary.json: all that the report shows. docs/outputs.md describes each field."""

from typing import Any

from pydantic import BaseModel

from accelrepro.analysis.statistics import Estimate
from accelrepro.analysis.verdict import Verdict
from accelrepro.records import Status


class Flag(BaseModel):
    code: str
    text: str


class Subject(BaseModel):
    name: str
    items: int
    accuracy: Estimate


class ClassErrors(BaseModel):
    name: str
    images: int = 0
    errors_before: int = 0
    errors: int = 0
    taken_for: list[int]  # a row of the confusion matrix; the last is for any other output


class Row(BaseModel):
    machine: str
    study: str
    experiment: str
    variant: str
    folder: str | None
    status: Status
    reason: str | None = None
    metrics: dict[str, float | int | None] = {"time_s": None, "peak_memory_mib": None}
    speedup: Estimate = Estimate()
    quality: Verdict | None = None
    quality_reason: str | None = None
    flags: list[Flag] = []
    extends: str | None = None
    gain: Estimate = Estimate()  # over `extends`
    settings: dict[str, Any] = {}
    changes: dict[str, Any] = {}
    observed: dict[str, Any] = {}
    times_s: list[float] = []
    phases_s: dict[str, float] = {}
    subjects: list[Subject] = []
    classes: list[ClassErrors] = []
    answers: list[dict[str, str]] = []  # `prompt`, `before` and `text`
    curves: dict[str, list[tuple[float, float]]] = {}  # name → (tokens or images seen, value)


class Source(BaseModel):
    name: str
    options: dict[str, Any] = {}
    revision: str | None = None
    sha256: str | None = None


class Experiment(BaseModel):
    study: str
    name: str
    title: str | None
    description: str | None
    task: str
    inputs: dict[str, Source]
    data: dict[str, Any]  # counts of what was read and dropped
    judge: str
    throughput_metric: str | None
    quality_metric: str
    baseline: str | None = None  # the first variant that ran
    nothing_to_lose: str | None = None
    recommended: str | None = None


class Study(BaseModel):
    name: str
    title: str | None
    description: str | None
    source: str | None


class Environment(BaseModel):
    hardware: dict[str, Any]
    packages: dict[str, str]
    kits: list[dict[str, str]]
    runs: int


class Summary(BaseModel):
    format_version: int = 1
    machine: str
    scale: str
    repeats: int
    finished_at: str | None
    config: dict[str, Any]  # what differs from the defaults and shapes the results
    environments: list[Environment]
    studies: list[Study]
    experiments: list[Experiment]
    rows: list[Row]
    claims: list[dict[str, Any]] = []

    def rows_of(self, experiment: Experiment) -> list[Row]:
        wanted = (experiment.study, experiment.name)
        return [row for row in self.rows if (row.study, row.experiment) == wanted]
