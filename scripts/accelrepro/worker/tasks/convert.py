"""`convert`: a checkpoint written in another format, then read back and compared."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from accelrepro.worker import checkpoints, models
from accelrepro.worker.checkpoints.lazy import Weights
from accelrepro.worker.job import Job, Result
from accelrepro.worker.precision import DTYPES
from accelrepro.worker.protocol import Failed
from accelrepro.worker.stopwatch import WORK

_CARRIED = (
    "tokenizer*", "vocab.*", "merges.txt", "*.model", "*.tiktoken", "special_tokens_map.json",
    "added_tokens.json", "chat_template.*", "additional_chat_templates/*", "generation_config.json",
    "*processor_config.json",
)  # fmt: skip


class Target(NamedTuple):
    write: Callable[..., None]
    unit: str  # of its progress
    settings: tuple[str, ...] = ()  # that `write` takes
    read: Callable[[Path, Any], Weights] = checkpoints.open_weights


TARGETS = {
    "hf": Target(checkpoints.write_hf, "tensors"),
    "megatron": Target(
        checkpoints.write_megatron,
        "shards",
        ("tensor_parallel", "pipeline_parallel", "vocab_multiple"),
    ),
}


def run(job: Job) -> Result:
    settings, stopwatch = job.settings, job.stopwatch
    target, folder = TARGETS[settings.format], job.output / "model"
    dtype = DTYPES.get(settings.weights_precision)
    with stopwatch.phase("loading"):
        config = models.load_config(job)
        source = _source(job, config, dtype)
    options = {name: getattr(settings, name) for name in target.settings}
    progress = partial(job.progress, target.unit)
    try:
        with stopwatch.phase(WORK):
            target.write(source, config, folder, dtype=dtype, progress=progress, **options)
        with stopwatch.phase("quality"):
            comparison = checkpoints.compare(source, target.read(folder, config), config, dtype)
        if comparison.altered:
            raise Failed(f"{comparison.altered} was altered in the conversion.")
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)  # so that nobody takes it for a model
        raise
    size_mib = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 2**20
    _carry(Path(job.model["folder"]), folder)
    job.observed["parameters"] = comparison.parameters
    return Result(
        metrics={
            "max_abs_error": comparison.max_abs_error,
            "mib_per_s": size_mib / stopwatch.seconds[WORK],
            "size_mib": size_mib,
            "tensors": comparison.tensors,
        },
        work={"parameters": comparison.parameters},
    )


def _source(job: Job, config: Any, dtype: torch.dtype | None) -> Weights:
    if job.model["random_weights"]:
        transformers.set_seed(job.settings.seed)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype or torch.float32)
        model = models.with_adapters(job, model)
    elif job.model["adapters"]:
        model = models.load_in_fp32(job)
    else:
        return checkpoints.open_weights(Path(job.model["weights"]), config)
    return dict(model.state_dict())


def _carry(origin: Path, folder: Path) -> None:
    for path in {path for pattern in _CARRIED for path in origin.glob(pattern) if path.is_file()}:
        copy = folder / path.relative_to(origin)
        copy.parent.mkdir(exist_ok=True)
        shutil.copyfile(path, copy)
