"""Starts workers on a run's behalf, and says how each ended."""

import fcntl
import os
import shutil
import signal
import socket
from pathlib import Path
from typing import Any, NoReturn

from accelrepro import layout
from accelrepro.cores import usable_cores
from accelrepro.errors import UserError
from accelrepro.files import lock, read_json, write_json
from accelrepro.plan.schema import Plan, Run
from accelrepro.plan.tasks import TASKS
from accelrepro.supervisor import nodes
from accelrepro.supervisor.launch import Environment, Launch, Meeting
from accelrepro.supervisor.process import Ending, run_to_the_end
from accelrepro.terminal import say
from accelrepro.worker.protocol import EXIT_DISK_FULL, EXIT_STOPPED, FAILURES, OUTCOME, STOPPED

LOG = "run.log"
_NEARLY_FULL = 1 << 20
_TO_START_AND_END_A_JOB_S = 120

Outcome = dict[str, Any]


class Workers:
    """While this lives, the machine is the run's own."""

    def __init__(self, plan: Plan, run: Run) -> None:
        self.plan, self.run = plan, run
        self._machine_lock = _take_the_machine(run)

    def work(self, folder: Path, task: str, settings: dict[str, Any], **more: Any) -> Outcome:
        """`more` is the rest of the spec. An outcome already in the folder is the answer."""
        plan, run, outcome = self.plan, self.run, folder / OUTCOME
        if outcome.exists():
            return dict(read_json(outcome))
        cores = min(usable_cores(), run.allocation.cpus) if run.allocation else usable_cores()
        spec = {
            "format_version": 1,
            "task": task,
            "settings": settings,
            "accelerator": plan.accelerator,
            "threads": max(1, cores // settings.get("processes", 1)),
            "output": str(folder),
            "checkpoints": str(folder / "checkpoints"),
            "checkpoint_every_s": plan.config.checkpoint_every_s,
            "machine_lock": str(self._machine_lock),
            **more,
        }
        write_json(folder / "spec.json", spec)
        _take_failures(folder)
        (folder / STOPPED).unlink(missing_ok=True)
        time_limit_s, limited_by = _time_limit(plan, run)
        spread = run.allocation if run.nodes > 1 else None
        ending = run_to_the_end(
            nodes.on_every_node(folder, spread) if spread else _launch(plan, folder),
            log=folder / LOG,
            time_limit_s=time_limit_s,
            relay=lambda progress: say(f"  {run.label}: {progress}"),
        )
        failures = _take_failures(folder)
        if ending.interrupted and not (outcome.exists() and folder == run.folder):
            self._stop()
        if outcome.exists():
            # srun's tasks are not our children, and would pass for other programs.
            return dict(read_json(outcome), other_load=None if spread else ending.other_load)
        # torchrun and srun pass on no exit status, and the log may have had no room either.
        if ending.exit_status == EXIT_DISK_FULL or shutil.disk_usage(folder).free < _NEARLY_FULL:
            shutil.rmtree(folder / "model", ignore_errors=True)  # half of one, if anything
            raise UserError(
                f"{run.label}: the disk is full, or the quota used up, at {folder}. Make room and "
                "run the same command; finished runs and checkpoints are kept."
            )
        if ending.timed_out:
            reason = (
                f"It was stopped after {time_limit_s:g} s, the `{limited_by}`. "
                "Raise that, and run again with `--config retry=timed_out`."
            )
            return {"status": "timed_out", "reason": reason}
        if (folder / STOPPED).exists():
            self._stop()
        return _explain(ending, failures)

    def _stop(self) -> NoReturn:
        say(f"  {self.run.label}: stopped. The same command carries on from here.")
        raise SystemExit(EXIT_STOPPED)


def join(plan: Plan, folder: Path, address: str, port: str) -> NoReturn:
    """Become this node's part of a run on several."""
    count = read_json(folder / "spec.json")["settings"]["nodes"]
    launch = _launch(plan, folder, nodes.meeting_at(address, port, count))
    os.execvpe(launch.command[0], launch.command, launch.variables)


def _take_the_machine(run: Run) -> Path:
    """Wait for any run that outlived an earlier invocation, on this host or on another."""

    def waiting() -> None:
        say("waiting for a run that an earlier invocation left working")

    lock(run.home / ".lock", waiting)
    # On a cluster it is the scheduler that keeps runs apart.
    machine = run.home.name if run.allocation else layout.slug(socket.gethostname())
    path = layout.SCRATCH / "locks" / machine
    # Shared from here on: the worker's processes hold it too, in case they outlive this one.
    fcntl.flock(lock(path, waiting), fcntl.LOCK_SH)
    return path


def _launch(plan: Plan, folder: Path, meeting: Meeting | None = None) -> Launch:
    path = folder / "spec.json"
    spec = read_json(path)
    model, places = spec["model"], spec["places"]
    read = [spec["data"], *places.values(), *model.get("adapters", [])]
    read += [model[part] for part in ("folder", "weights") if part in model]
    return Environment(plan.config, plan.accelerator).launch(
        ["-m", "accelrepro.worker", str(path)],
        processes=spec["settings"].get("processes", 1),
        threads=spec["threads"],
        paths=map(Path, read),
        meeting=meeting,
        huge_pages=spec["task"] != "command" and spec["settings"].get("huge_pages", False),
    )


def _time_limit(plan: Plan, run: Run) -> tuple[float | None, str]:
    """A task that cannot resume would only start again in each new job, so it ends within one."""
    asked = plan.config.time_limit_s
    if run.allocation and not TASKS[run.task].resumes:
        job_s = 60 * run.allocation.time_min
        within_job = max(job_s / 2, job_s - _TO_START_AND_END_A_JOB_S)
        if not asked or within_job < asked:
            return within_job, "slurm.time_min"
    return asked, "time_limit_s"


def _take_failures(folder: Path) -> list[dict[str, Any]]:
    """Return and remove what the ranks said of their failures, the earliest first."""
    files = sorted(folder.glob(FAILURES), key=lambda file: file.stat().st_mtime_ns)
    failures = [read_json(file) for file in files]
    for file in files:
        file.unlink()
    return failures


def _explain(ending: Ending, failures: list[dict[str, Any]]) -> dict[str, Any]:
    # When one rank fails, the others crash for want of it.
    if explained := [failure for failure in failures if not failure.get("crashed")]:
        return explained[0]
    if ending.killed_for_memory:
        reason = "The kernel killed it for want of memory. Lower `batch_size`."
        return {"status": "out_of_memory", "reason": reason}
    if failures:
        return failures[0]
    status = ending.exit_status
    how = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with {status}"
    return {"status": "failed", "reason": f"The worker {how}.", "crashed": True}
