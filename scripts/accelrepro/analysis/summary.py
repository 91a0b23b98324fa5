"""reports/summary.json: all that the report shows. docs/outputs.md describes each field."""

from typing import Any

from pydantic import BaseModel

from accelrepro.analysis.quality import Verdict
from accelrepro.analysis.statistics import Estimate
from accelrepro.records import Status


class Flag(BaseModel):
    code: str
    text: str


class Subject(BaseModel):
    name: str
    items: int
    accuracy: Estimate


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
    curves: dict[str, list[tuple[float, float]]] = {}  # name → (tokens seen, value)


class Source(BaseModel):
    name: str
    options: dict[str, Any] = {}
    revision: str | None = None
    sha256: str | None = None
    facts: dict[str, Any] = {}


class Experiment(BaseModel):
    study: str
    name: str
    title: str | None
    description: str | None
    task: str
    model: Source
    data: Source
    throughput_metric: str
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
