"""The kit's training loop, under Accelerate."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import accelerate
import torch
import transformers

from accelrepro.worker import models
from accelrepro.worker.job import Job
from accelrepro.worker.likelihood import logits_only_at
from accelrepro.worker.training.batches import IGNORED, Batch, pack, pad
from accelrepro.worker.training.monitor import Monitor
from accelrepro.worker.training.recipe import SCHEDULES, rows_per_update, warmup_steps
from accelrepro.worker.training.rows import Rows


def train(job: Job, model: Any, rows: Rows, monitor: Monitor) -> None:
    settings = job.settings
    # Precision is not left to Accelerate, which on a CPU takes fp16 and computes in fp32.
    accelerator = accelerate.Accelerator(cpu=job.device.type == "cpu", mixed_precision="no")
    scaler = torch.amp.GradScaler(job.device.type, enabled=settings.precision == "fp16")
    torch.set_num_threads(job.observed["threads"])  # Accelerate has its own idea on a CPU
    optimizer = _optimizer(job, model)
    scheduler = transformers.get_scheduler(
        SCHEDULES[settings.schedule], optimizer, warmup_steps(job, monitor.steps), monitor.steps
    )
    parallel_model = accelerator.prepare(model.train())
    accelerator.register_for_checkpointing(optimizer, scheduler, scaler)
    transformers.set_seed(settings.seed + job.rank)  # each rank drops out units of its own
    if monitor.resume_from:
        accelerator.load_state(str(monitor.resume_from))

    lay_out, ranks = pack if settings.packing else pad, accelerator.num_processes
    monitor.start()
    for update in _updates(len(rows), rows_per_update(job), settings.seed, monitor):
        tokens = int(rows.lengths[update].sum())
        targets = tokens - len(update)
        share = update[job.rank :: ranks]
        passes = math.ceil(len(update) / (ranks * settings.batch_size))
        loss = torch.zeros((), device=job.device)
        for number in range(passes):
            chosen = share[number * settings.batch_size :][: settings.batch_size]
            is_last = number == passes - 1
            with nullcontext() if is_last else accelerator.no_sync(parallel_model):
                # A rank that a short last batch leaves idle must still join in the averaging.
                batch = lay_out(rows.take(chosen or update[:1]))
                with models.arithmetic(job, model):
                    summed = summed_loss(parallel_model, model, batch, settings.skip_unused_logits)
                # Per token of the whole update, however it is divided among passes and ranks.
                part = summed * (bool(chosen) / targets)
                scaler.scale(part * ranks).backward()  # DDP averages the ranks' gradients
            loss += part.detach()
        if settings.max_grad_norm:
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), settings.max_grad_norm)
        learning_rate = float(scheduler.get_last_lr()[0])
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()
        optimizer.zero_grad()
        if monitor.after_update(loss, tokens, learning_rate):
            accelerator.save_state(str(monitor.checkpoints.folder(monitor.step)))
            monitor.saved()
    monitor.finish()


def summed_loss(forward: Any, model: Any, batch: Batch, skip_unused_logits: bool) -> torch.Tensor:
    """Return the batch's cross-entropy, summed over its tokens. `forward` may wrap `model`."""
    targets = torch.nn.functional.pad(batch["labels"][:, 1:], (0, 1), value=IGNORED).flatten()
    head: AbstractContextManager[None] = nullcontext()
    if skip_unused_logits:
        positions = (targets != IGNORED).nonzero().squeeze(1)
        head, targets = logits_only_at(model, positions), targets[positions]
    inputs = {name: tensor.to(model.device) for name, tensor in batch.items() if name != "labels"}
    with head:
        logits = forward(**inputs, use_cache=False).logits.flatten(0, 1).float()
    return torch.nn.functional.cross_entropy(logits, targets.to(logits.device), reduction="sum")


def _updates(row_count: int, size: int, seed: int, monitor: Monitor) -> Iterator[list[int]]:
    """Yield the rows of each remaining update, in the very order that the Trainer takes them."""
    per_epoch = math.ceil(row_count / size)
    order: list[int] = []
    for step in range(monitor.step, monitor.steps):
        epoch, place = divmod(step, per_epoch)
        if place == 0 or not order:
            shuffler = torch.Generator().manual_seed(seed + epoch)
            order = torch.randperm(row_count, generator=shuffler).tolist()
        yield order[place * size : (place + 1) * size]


def _optimizer(job: Job, model: Any) -> torch.optim.Optimizer:
    matrices = [parameter for parameter in model.parameters() if parameter.dim() > 1]
    biases_and_norms = [parameter for parameter in model.parameters() if parameter.dim() <= 1]
    groups = [
        {"params": matrices, "weight_decay": job.settings.weight_decay},
        {"params": biases_and_norms, "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=job.settings.learning_rate, fused=True)
