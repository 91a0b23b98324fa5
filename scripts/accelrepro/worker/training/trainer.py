"""The `Trainer` of transformers as people use it, under the kit's timer."""

from typing import Any

import torch
import transformers

from accelrepro.data.indexed import IGNORED
from accelrepro.worker.job import Job
from accelrepro.worker.training.batches import Batch, pad
from accelrepro.worker.training.language import NextToken
from accelrepro.worker.training.monitor import Monitor


class _OneDeviceArguments(transformers.TrainingArguments):
    @property
    def n_gpu(self) -> int:
        # Seeing several, the Trainer would quietly use them all, and multiply the batch.
        return min(int(super().n_gpu), 1)


class _Reporter(transformers.TrainerCallback):
    def __init__(self, monitor: Monitor, objective: NextToken) -> None:
        self._monitor, self._objective = monitor, objective
        self._learning_rate = 0.0
        self._passes: list[torch.Tensor] = []

    def note_pass(self, inputs: Batch, loss: torch.Tensor, divisor: torch.Tensor | None) -> None:
        """Undo the Trainer's division: for some models it counts tokens that nothing predicts."""
        targets = (inputs["labels"][:, 1:] != IGNORED).sum()
        summed = loss * (targets if divisor is None else divisor)
        self._passes.append(torch.stack([summed, targets, inputs["attention_mask"].sum()]))

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._monitor.start(self._objective.score_held_out)

    def on_step_begin(self, *_: Any, lr_scheduler: Any, **__: Any) -> None:
        self._learning_rate = lr_scheduler.get_last_lr()[0]
        self._passes.clear()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        summed, targets, tokens = torch.stack(self._passes).sum(0)
        control.should_save = self._monitor.after_update(
            summed / targets, int(tokens), self._learning_rate
        )
        control.should_training_stop |= self._monitor.step == self._monitor.recipe.steps

    def on_save(self, *_: Any, **__: Any) -> None:
        self._monitor.saved()

    def on_train_end(self, *_: Any, optimizer: Any, **__: Any) -> None:
        # fp16's loss scaling drops an update whose gradients overflow, and only Adam keeps count.
        counts = (int(each["step"]) for each in optimizer.state.values())
        self._monitor.finish(updates_made=max(counts, default=0))


def train(job: Job, objective: NextToken, monitor: Monitor) -> None:
    settings, recipe, reporter = job.settings, monitor.recipe, _Reporter(monitor, objective)
    with job.stopwatch.phase("warm_up"):
        first_rows = range(min(settings.batch_size, objective.training_size))
        objective.summed_loss(objective.model, first_rows).backward()
        objective.model.zero_grad()

    class ReportingTrainer(transformers.Trainer):
        def compute_loss(self, model: Any, inputs: Batch, **options: Any) -> Any:
            loss = super().compute_loss(model, inputs, **options)
            reporter.note_pass(inputs, loss.detach(), options.get("num_items_in_batch"))
            return loss

    arguments = _OneDeviceArguments(
        output_dir=str(monitor.checkpoints.root),
        per_device_train_batch_size=settings.batch_size,
        gradient_accumulation_steps=recipe.items_per_update // settings.batch_size,
        max_steps=recipe.scheduled_steps,
        learning_rate=settings.learning_rate,
        weight_decay=settings.weight_decay,
        adam_beta1=settings.adam_beta1,
        adam_beta2=settings.adam_beta2,
        adam_epsilon=settings.adam_epsilon,
        max_grad_norm=settings.max_grad_norm,
        lr_scheduler_type=settings.schedule.replace("constant", "constant_with_warmup"),
        warmup_steps=recipe.warmup_steps,
        bf16=settings.precision == "bf16",
        fp16=settings.precision == "fp16",
        seed=settings.seed,
        data_seed=settings.seed,
        use_cpu=job.device.type == "cpu",
        remove_unused_columns=False,
        # The monitor evaluates, logs and decides when to save, off the clock.
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = ReportingTrainer(
        model=objective.model,
        args=arguments,
        train_dataset=objective.rows,
        data_collator=pad,
        callbacks=[reporter],
    )
    trainer.train(resume_from_checkpoint=str(monitor.resume_from) if monitor.resume_from else None)
    objective.model.config.use_cache = True  # or the saved model would decode without its cache
