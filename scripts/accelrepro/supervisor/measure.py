"""The `convert`, `train`, `infer` and `evaluate` jobs: one run, from its spec to its record."""

import fcntl
import os
import shutil
import signal
import socket
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NoReturn

from accelrepro import __version__, layout
from accelrepro.containers.images import Provided
from accelrepro.cores import usable_cores
from accelrepro.files import lock, read_json, write_json
from accelrepro.plan.schema import Plan, Run
from accelrepro.plan.tasks import TASKS
from accelrepro.records import SPARE_RECORD, Record, read_record
from accelrepro.supervisor import nodes
from accelrepro.supervisor.inputs import RunInputs, missing_model
from accelrepro.supervisor.launch import Environment, Launch, Meeting
from accelrepro.supervisor.process import Ending, run_to_the_end
from accelrepro.terminal import say
from accelrepro.worker.protocol import EXIT_STOPPED, FAILURES, OUTCOME, STOPPED

LOG = "run.log"
_TO_START_AND_END_A_JOB_S = 120


def measure(plan: Plan, run: Run) -> None:
    machine_lock = _take_the_machine(run)
    if (spare := run.folder / SPARE_RECORD).exists():
        read_record(spare).save(run.folder)  # it was finished after all; never measure it twice
        return

    finished = sum(each.record.exists() for each in plan.runs.values())
    to_run = sum(not each.skip_reason for each in plan.runs.values())
    say(f"run {finished + 1} of {to_run}: {run.label}")
    provenance: dict[str, Any] = {
        "spec": run.identity | {"settings": run.settings},
        "upstream": [read_record(maker.record).finished_at for maker in plan.makers_of(run)],
        "kit": {"version": __version__, "code_digest": layout.code_digest()},
        "container": plan.image and _container(Provided.read(plan.image.manifest)),
        "slurm": run.allocation and _job(run),
    }
    if reason := missing_model(plan, run):
        outcome: dict[str, Any] = {"status": "skipped", "reason": reason}
    else:
        _forget_training_from_another_model(run, provenance["upstream"])
        inputs = RunInputs(plan, run)
        outcome = inputs.for_record() | _work(plan, run, inputs, machine_lock)
    finished_at = datetime.now(timezone.utc).isoformat(timespec="seconds")
    record = Record(**outcome, **provenance, finished_at=finished_at)
    record.save(run.folder)

    (run.folder / OUTCOME).unlink(missing_ok=True)
    if record.status == "ok":
        shutil.rmtree(run.home / "checkpoints", ignore_errors=True)
        say(f"  {run.label}: done, {record.metrics['time_s']:.2f} s of timed work")
    else:
        see = f" See {run.folder / LOG}" if record.status == "failed" else ""
        say(f"  {run.label}: {record.status.replace('_', ' ')}. {record.reason}{see}")


def join(plan: Plan, run: Run, address: str, port: str) -> NoReturn:
    """Become this node's part of a run on several."""
    launch = _launch(plan, run, nodes.meeting_at(address, port, run.nodes))
    os.execvpe(launch.command[0], launch.command, launch.variables)


def _container(provided: Provided) -> dict[str, str]:
    return provided.model_dump(include={"runtime", "reference", "digest"})


def _job(run: Run) -> dict[str, Any]:
    assert run.allocation
    job = {"job": os.environ["SLURM_JOB_ID"], "node_names": nodes.node_names()}
    return run.allocation.model_dump() | job


def _forget_training_from_another_model(run: Run, upstream: list[str | None]) -> None:
    started_from = run.home / "upstream.json"
    if started_from.exists() and read_json(started_from) != upstream:
        shutil.rmtree(run.home / "checkpoints", ignore_errors=True)
    if upstream:
        write_json(started_from, upstream)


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


def _work(plan: Plan, run: Run, inputs: RunInputs, machine_lock: Path) -> dict[str, Any]:
    outcome = run.folder / OUTCOME
    if outcome.exists():  # the worker finished, though its supervisor did not
        return dict(read_json(outcome))

    if run.why_not_here:
        return {"status": "unsupported", "reason": run.why_not_here}
    cores = min(usable_cores(), run.allocation.cpus) if run.allocation else usable_cores()
    spec = {
        "format_version": 1,
        "task": run.task,
        "settings": run.settings,
        "accelerator": plan.accelerator,
        "threads": max(1, cores // run.settings.get("processes", 1)),
        **inputs.for_worker(),
        "output": str(run.folder),
        "checkpoints": str(run.home / "checkpoints"),
        "checkpoint_every_s": plan.config.checkpoint_every_s,
        "machine_lock": str(machine_lock),
    }
    write_json(run.folder / "spec.json", spec)
    _take_failures(run)
    (run.folder / STOPPED).unlink(missing_ok=True)
    time_limit_s, limited_by = _time_limit(plan, run)
    key = run.home.relative_to(layout.RESULTS).as_posix()
    spread = run.allocation if run.nodes > 1 else None
    ending = run_to_the_end(
        nodes.on_every_node(key, spread) if spread else _launch(plan, run),
        log=run.folder / LOG,
        time_limit_s=time_limit_s,
        relay=lambda progress: say(f"  {run.label}: {progress}"),
    )
    failures = _take_failures(run)
    if outcome.exists():
        # srun's tasks are not our children, and would pass for other programs.
        return dict(read_json(outcome), other_load=None if spread else ending.other_load)
    if ending.timed_out:
        reason = f"It was stopped after {time_limit_s:g} s, the `{limited_by}`."
        return {"status": "timed_out", "reason": reason}
    if ending.interrupted or (run.folder / STOPPED).exists():
        say(f"  {run.label}: stopped. The same command carries on from here.")
        raise SystemExit(EXIT_STOPPED)
    return _explain(ending, failures)


def _time_limit(plan: Plan, run: Run) -> tuple[float | None, str]:
    """A task that cannot resume would only start again in each new job, so it ends within one."""
    asked = plan.config.time_limit_s
    if run.allocation and not TASKS[run.task].resumes:
        job_s = 60 * run.allocation.time_min
        within_job = max(job_s / 2, job_s - _TO_START_AND_END_A_JOB_S)
        if not asked or within_job < asked:
            return within_job, "slurm.time_min"
    return asked, "time_limit_s"


def _launch(plan: Plan, run: Run, meeting: Meeting | None = None) -> Launch:
    path = run.folder / "spec.json"
    spec = read_json(path)
    model, places = spec["model"], spec["places"]
    read = [spec["data"], *places.values(), *model.get("adapters", [])]
    read += [model[part] for part in ("folder", "weights") if part in model]
    return Environment(plan.config, plan.accelerator).launch(
        ["-m", "accelrepro.worker", str(path)],
        processes=run.settings.get("processes", 1),
        threads=spec["threads"],
        paths=map(Path, read),
        meeting=meeting,
    )


def _take_failures(run: Run) -> list[dict[str, Any]]:
    """Return and remove what the ranks said of their failures, the earliest first."""
    files = sorted(run.folder.glob(FAILURES), key=lambda file: file.stat().st_mtime_ns)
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
