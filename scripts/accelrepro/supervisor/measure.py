"""The `train`, `infer` and `evaluate` jobs: one run, from its spec to its record."""

import fcntl
import shutil
import signal
import socket
import sys
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from accelrepro import __version__, layout
from accelrepro.cores import usable_cores
from accelrepro.files import lock, read_json, write_json
from accelrepro.plan.schema import Plan, Run
from accelrepro.records import SPARE_RECORD, Record, read_record
from accelrepro.supervisor.inputs import RunInputs, missing_model
from accelrepro.supervisor.process import Ending, run_to_the_end
from accelrepro.terminal import say
from accelrepro.worker.protocol import EXIT_STOPPED, FAILURES, OUTCOME

LOG = "run.log"


def measure(plan: Plan, run: Run) -> None:
    machine_lock = _take_the_machine(run)
    if (spare := run.folder / SPARE_RECORD).exists():
        read_record(spare).save(run.folder)  # it was finished after all; never measure it twice
        return

    finished = sum(each.record.exists() for each in plan.runs.values())
    to_run = sum(not each.skip_reason for each in plan.runs.values())
    say(f"run {finished + 1} of {to_run}: {run.label}")
    provenance = {
        "spec": run.identity | {"settings": run.settings},
        "upstream": [read_record(maker.record).finished_at for maker in plan.makers_of(run)],
        "kit": {"version": __version__, "code_digest": layout.code_digest()},
    }
    if reason := missing_model(plan, run):
        outcome: dict[str, Any] = {"status": "skipped", "reason": reason}
    else:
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


def _take_the_machine(run: Run) -> Path:
    """Wait for any run that outlived an earlier invocation, on this host or on another."""

    def waiting() -> None:
        say("waiting for a run that an earlier invocation left working")

    lock(run.home / ".lock", waiting)
    path = layout.SCRATCH / "locks" / layout.slug(socket.gethostname())
    # Shared from here on: the worker's processes hold it too, in case they outlive this one.
    fcntl.flock(lock(path, waiting), fcntl.LOCK_SH)
    return path


def _work(plan: Plan, run: Run, inputs: RunInputs, machine_lock: Path) -> dict[str, Any]:
    outcome = run.folder / OUTCOME
    if outcome.exists():  # the worker finished, though its supervisor did not
        return dict(read_json(outcome))

    processes = run.settings.get("processes", 1)
    threads = max(1, usable_cores() // processes)
    spec = {
        "format_version": 1,
        "task": run.task,
        "settings": run.settings,
        "accelerator": plan.accelerator,
        "threads": threads,
        **inputs.for_worker(),
        "output": str(run.folder),
        "checkpoints": str(run.home / "checkpoints"),
        "checkpoint_every_s": plan.config.checkpoint_every_s,
        "machine_lock": str(machine_lock),
    }
    write_json(run.folder / "spec.json", spec)
    _take_failures(run)
    ending = run_to_the_end(
        [*launcher(processes), "-m", "accelrepro.worker", str(run.folder / "spec.json")],
        variables={"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)},
        log=run.folder / LOG,
        time_limit_s=plan.config.time_limit_s,
        relay=lambda progress: say(f"  {run.label}: {progress}"),
    )
    failures = _take_failures(run)
    if outcome.exists():
        return dict(read_json(outcome), other_load=ending.other_load)
    if ending.interrupted:
        say(f"  {run.label}: stopped. The same command carries on from here.")
        raise SystemExit(EXIT_STOPPED)
    return _explain(ending, failures, plan.config.time_limit_s)


def launcher(processes: int) -> list[str]:
    if processes == 1:
        return [sys.executable]
    # On loopback, as the host's own name may not resolve in a container.
    on_this_host = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    return [*torchrun, f"--nproc-per-node={processes}", *on_this_host]


def _take_failures(run: Run) -> list[dict[str, Any]]:
    """Return and remove what the ranks said of their failures, the earliest first."""
    files = sorted(run.folder.glob(FAILURES), key=lambda file: file.stat().st_mtime_ns)
    failures = [read_json(file) for file in files]
    for file in files:
        file.unlink()
    return failures


def _explain(
    ending: Ending, failures: list[dict[str, Any]], time_limit_s: float | None
) -> dict[str, Any]:
    if ending.timed_out:
        reason = f"It was stopped after {time_limit_s:g} s, the `time_limit_s`."
        return {"status": "timed_out", "reason": reason}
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
