"""What the settings mean in updates, for either loop."""

import math

from accelrepro.worker.job import Job

SCHEDULES = {"cosine": "cosine", "linear": "linear", "constant": "constant_with_warmup"}


def rows_per_update(job: Job) -> int:
    settings = job.settings
    return int(settings.global_batch_size or settings.batch_size * settings.processes)


def total_steps(job: Job, row_count: int) -> int:
    per_epoch = math.ceil(row_count / rows_per_update(job))
    return int(job.settings.steps or job.settings.epochs * per_epoch)


def warmup_steps(job: Job, steps: int) -> int:
    return math.ceil(float(job.settings.warmup_ratio) * steps)
