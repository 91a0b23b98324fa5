"""Finds out what unfinished runs lack, before anything large is downloaded."""

from accelrepro import layout
from accelrepro.data.sources import Download, Found, Unavailable
from accelrepro.errors import UserError
from accelrepro.files import read_json, write_json
from accelrepro.plan.machine import Machine
from accelrepro.plan.schema import Plan, Run


class Revisions:
    """The commit that each Hub name first stood for, so that every run sees the same files."""

    def __init__(self) -> None:
        stored = read_json(layout.REVISIONS) if layout.REVISIONS.exists() else {}
        self._commits: dict[str, str] = stored.get("commits", {})

    @staticmethod
    def _key(download: Download) -> str:
        return f"{download.kind} {download.hub}@{download.revision or 'main'}"

    def of(self, download: Download) -> str | None:
        return self._commits.get(self._key(download))

    def keep(self, download: Download, commit: str | None) -> None:
        if commit and self.of(download) is None:
            self._commits[self._key(download)] = commit
            write_json(layout.REVISIONS, {"format_version": 1, "commits": self._commits})


def preflight(plan: Plan, machine: Machine, may_use_network: bool) -> None:
    """Stop at what a user's study lacks; skip the runs of a shipped study that lack something."""
    revisions = Revisions()
    refusals: dict[str, str | None] = {}

    def refusal(run: Run) -> str | None:
        sources = plan.inputs_of(run)
        if lacking := next((source.lacking for source in sources if source.lacking), None):
            return lacking
        for source in sources:
            if source.local and (file := source.local.missing_file()):
                raise UserError(f"{run.label} is still to run, and needs {file}, which is gone.")
            if (download := source.download) and may_use_network:
                if download.key not in refusals:
                    refusals[download.key] = _check(download, revisions)
                if refusals[download.key]:
                    return refusals[download.key]
        return None

    for study in plan.studies:
        for run in plan.runs_of(study):
            if not run.is_pending:
                continue
            if study.is_shipped:
                run.skip_reason = _too_few_devices(run, machine) or refusal(run)
            elif reason := refusal(run):
                raise UserError(f"{study.name}, {run.label}: {reason}")
    for run in plan.pending():
        for maker in (maker for maker in plan.makers_of(run) if maker.skip_reason):
            run.skip_reason = f"It needs the model from {maker.label}. {maker.skip_reason}"


def _too_few_devices(run: Run, machine: Machine) -> str | None:
    processes = 1 if machine.accelerator == "cpu" else run.settings.get("processes", 1)
    needed = max(processes, run.settings.get("devices", 1))
    if needed <= machine.devices:
        return None
    return f"It needs {needed} devices, and this machine has {machine.devices}. Run it on more."


def _check(download: Download, revisions: Revisions) -> str | None:
    """Return why `download` is not to be had, if so, and fix the commit that it will fetch."""
    commit = revisions.of(download)
    if download.manifest.exists():
        found = Found.model_validate_json(download.manifest.read_bytes())
        if not found.missing_file() and commit in (None, found.revision):
            revisions.keep(download, found.revision)
            return None
        download.manifest.unlink()
    if download.hub:
        from accelrepro.data import hub  # slow to import, and a finished study never needs it

        try:
            revisions.keep(download, hub.resolve(download, commit))
        except Unavailable as error:
            return str(error)
    return None
