"""The kit's training loop, under Accelerate."""

import math
from contextlib import nullcontext
from typing import Any

import accelerate
import torch
import transformers

from accelrepro.worker.job import Job
from accelrepro.worker.training.monitor import Monitor
from accelrepro.worker.training.objective import Objective
from accelrepro.worker.training.state import TrainingState


def train(job: Job, objective: Objective, monitor: Monitor) -> None:
    settings, recipe, model = job.settings, monitor.recipe, objective.model
    # Precision is not left to Accelerate, which on a CPU takes fp16 and computes in fp32.
    accelerator = accelerate.Accelerator(cpu=job.device.type == "cpu", mixed_precision="no")
    torch.set_num_threads(job.observed["threads"])  # Accelerate has its own idea on a CPU
    parallel_model, ranks = accelerator.prepare(model.train()), accelerator.num_processes
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = _optimizer(settings, trained)
    scheduler = transformers.get_scheduler(
        recipe.schedule, optimizer, recipe.warmup_steps, recipe.steps
    )
    scaler = torch.amp.GradScaler(job.device.type, enabled=settings.precision == "fp16")
    state = TrainingState(job, model, optimizer=optimizer, scheduler=scheduler, scaler=scaler)
    torch.manual_seed(settings.seed + job.rank)  # each rank drops out units of its own
    if monitor.resume_from:
        state.load(monitor.resume_from)

    monitor.start()
    for update in recipe.updates(after=monitor.step):
        amount, targets = objective.amounts(update)
        share = update[job.rank :: ranks]
        passes = math.ceil(len(update) / (ranks * settings.batch_size))
        loss = torch.zeros((), device=job.device)
        for number in range(passes):
            chosen = share[number * settings.batch_size :][: settings.batch_size]
            with nullcontext() if number == passes - 1 else accelerator.no_sync(parallel_model):
                # A rank that a short last batch leaves idle must still join in the averaging.
                summed = objective.summed_loss(parallel_model, chosen or update[:1])
                # Per target of the whole update, however it is divided among passes and ranks.
                part = summed * (bool(chosen) / targets)
                scaler.scale(part * ranks).backward()  # DDP averages the ranks' gradients
            loss += part.detach()
        if settings.max_grad_norm:
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(trained, settings.max_grad_norm)
        learning_rate = float(scheduler.get_last_lr()[0])
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()
        optimizer.zero_grad()
        if monitor.after_update(loss, amount, learning_rate):
            state.save(monitor.checkpoints.folder(monitor.step))
            monitor.saved()
    monitor.finish(optimizer)


def _optimizer(settings: Any, trained: list[torch.Tensor]) -> torch.optim.Optimizer:
    groups: list[dict[str, Any]] = [
        {"params": [each for each in trained if each.dim() > 1]},
        {"params": [each for each in trained if each.dim() <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(
        groups,
        lr=settings.learning_rate,
        eps=settings.adam_epsilon,
        weight_decay=settings.weight_decay,
        fused=True,
    )
