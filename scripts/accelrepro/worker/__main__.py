"""One run: `python -m accelrepro.worker spec.json`, alone or under torchrun."""

import gc
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from pkgutil import resolve_name

from accelrepro.accelerators import find_accelerator
from accelrepro.api import WORK, Job, Result, Task
from accelrepro.api.registry import TASKS
from accelrepro.core import protocol
from accelrepro.core.disk import filled_its_disk
from accelrepro.core.errors import UserError
from accelrepro.core.files import lock, write_json
from accelrepro.core.protocol import Crashed, Failed, Stopped, Unsupported
from accelrepro.core.spec import Outcome, RunSpec
from accelrepro.worker.libraries import keep_libraries_local

_OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "failed to allocate memory",
    "not enough memory",
    "memoryerror",
    "std::bad_alloc",
)


def main(spec_path: Path, start: str = "cold") -> int:
    spec = RunSpec.read(spec_path)
    task, output, rank = TASKS[spec.task], Path(spec.output), os.environ.get("RANK", "0")
    # Held to the end, so that no other run starts beside this one even if it is orphaned.
    lock(Path(spec.machine_lock), shared=True)
    if not task.uses_network:
        keep_libraries_local()
    outcome: Outcome = {}
    try:
        with resolve_name(task.guard)(spec) if task.guard else nullcontext():
            _run(task, spec, outcome, start)
        if rank == "0":
            write_json(output / protocol.OUTCOME, outcome)
    except (Stopped, KeyboardInterrupt):
        (output / protocol.STOPPED).touch()
        return protocol.EXIT_STOPPED
    except Exception as error:
        if filled_its_disk(error, output):
            return protocol.EXIT_DISK_FULL  # there may be no room to say more
        traceback.print_exc()
        where = {k: v for k, v in outcome.items() if k in ("hardware", "packages", "observed")}
        write_json(output / protocol.FAILURES.replace("*", rank), {**where, **_failure(error)})
        return 1
    return 0


def _run(task: Task, spec: RunSpec, outcome: Outcome, start: str) -> None:
    """Fill `outcome` bit by bit, so that even a failed run records its hardware."""
    # Imports make millions of long-lived objects, and scanning them for garbage costs seconds.
    gc.disable()
    import torch

    from accelrepro.worker import describe
    from accelrepro.worker.fast import processor
    from accelrepro.worker.probe import probe

    accelerator = find_accelerator(spec.accelerator)
    outcome["hardware"], outcome["packages"] = describe.hardware(accelerator), describe.packages()
    settings = task.settings.from_dict(spec.settings)
    if settings.processes > accelerator.max_processes():
        raise Unsupported(
            f"It needs {settings.processes} processes, and this machine has room for "
            f"{accelerator.max_processes()}."
        )
    torch.set_num_threads(spec.threads)
    job = Job(spec, settings, accelerator)
    outcome["observed"] = job.observed
    job.observed["process_start"] = start
    job.observed["threads"] = torch.get_num_threads()
    if task.probes_device:
        probe(job)
    run = resolve_name(task.run)
    gc.freeze()
    gc.enable()

    with processor.configured(job.settings), _metering(job):
        result: Result = _profiled(run, job) if spec.profile and job.rank == 0 else run(job)
    if (unknown := result.metrics.keys() - task.declared_metrics) and not task.is_self_reported:
        raise Failed(f"The task returned the metric '{min(unknown)}', which it does not declare.")
    if task.probes_device:
        job.confirm_techniques(job.stopwatch.techniques(), result.idle_techniques)
    peak = job.stopwatch.peak_memory_bytes
    outcome["metrics"] = {
        "time_s": job.stopwatch.seconds[WORK],
        "peak_memory_mib": None if peak is None else peak / 2**20,
        **result.metrics,
    }
    outcome["work"], outcome["samples"] = result.work, result.samples
    outcome["status"], outcome["phases_s"] = "ok", job.stopwatch.seconds


def _profiled(run: Callable[[Job], Result], job: Job) -> Result:
    from accelrepro.worker.profiling import Profiler

    job.stopwatch.observers.append(profiler := Profiler(job))
    try:
        result = run(job)
    finally:
        profiler.stop()
    result.samples["profile"] = profiler.save()
    return result


@contextmanager
def _metering(job: Job) -> Iterator[None]:
    """Each rank leaves its own readings, and the host joins them."""
    if job.is_trial or job.spec.for_engine:
        yield
        return
    if job.settings.devices > 1:  # an engine may hold them in other processes
        job.meter.cards = range(job.settings.devices)
    job.stopwatch.observers.append(job.meter)
    try:
        yield
        write_json(job.output / protocol.READINGS.replace("*", str(job.rank)), job.meter.parts())
    finally:
        job.meter.close()


def _failure(error: Exception) -> Outcome:
    message = str(error).strip().partition("\n")[0][:400]
    if isinstance(error, Unsupported):
        return {"status": "unsupported", "reason": message}
    if isinstance(error, Failed | UserError):
        return {"status": "failed", "reason": message}
    if isinstance(error, MemoryError) or any(sign in message.lower() for sign in _OUT_OF_MEMORY):
        reason = "It ran out of memory. Lower `batch_size`."
        return {"status": "out_of_memory", "reason": reason}
    reason = message if isinstance(error, Crashed) else f"{type(error).__name__}: {message}"
    return {"status": "failed", "reason": reason, "crashed": True}


if __name__ == "__main__":
    if TASKS[RunSpec.read(Path(sys.argv[1])).task].run.startswith("accelrepro."):
        # It is the host's. Trainer would import it, and it would count in the peak memory.
        sys.modules.setdefault("datasets", None)  # type: ignore[arg-type]
    status = main(Path(sys.argv[1]))
    gc.freeze()  # skips a slow garbage collection at exit
    sys.exit(status)
