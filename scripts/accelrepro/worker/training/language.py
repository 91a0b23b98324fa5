"""Next-token prediction as an objective: what `pretrain` and `finetune` share."""

import importlib
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from accelrepro.data.indexed import IGNORED, Documents
from accelrepro.worker import models
from accelrepro.worker.job import Job, Result
from accelrepro.worker.likelihood import Query, logits_only_at, token_logprobs
from accelrepro.worker.precision import arithmetic
from accelrepro.worker.training.batches import check_packing, pack, pad
from accelrepro.worker.training.monitor import Monitor
from accelrepro.worker.training.objective import Objective, Scored
from accelrepro.worker.training.rows import count_overlap, split

_LOOPS = {
    "accelerate": "accelrepro.worker.training.loop",
    "trainer": "accelrepro.worker.training.trainer",
}


class NextToken(Objective):
    unit = "tokens"

    def __init__(self, job: Job, model: Any, max_length: int) -> None:
        self._job, self.model, settings = job, model, job.settings
        models.check_vocabulary(model, int(Documents(job.data / "tokens.bin").tokens.max()))
        self.rows, self.held_out = split(
            job.data, settings.held_out, settings.split_seed, max_length
        )
        self.training_size, self.held_out_size = len(self.rows), len(self.held_out)

    def arithmetic(self) -> AbstractContextManager[Any]:
        # By the trained weights: an adapter's are fp32 even where the frozen ones are not.
        trained = next(each for each in self.model.parameters() if each.requires_grad)
        return arithmetic(self._job, trained.dtype)

    def amounts(self, items: Sequence[int]) -> tuple[int, int]:
        rows = self.rows.take(items)
        return sum(len(row.tokens) for row in rows), sum(int(row.is_target.sum()) for row in rows)

    def summed_loss(self, forward: Any, items: Sequence[int]) -> torch.Tensor:
        settings = self._job.settings
        rows = self.rows.take(items)
        batch = pack(rows, settings.attention) if settings.packing else pad(rows)
        labels = batch.pop("labels")
        targets = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORED).flatten()
        head: AbstractContextManager[None] = nullcontext()
        if settings.skip_unused_logits:
            positions = (targets != IGNORED).nonzero().squeeze(1)
            head, targets = logits_only_at(self.model, positions), targets[positions]
        inputs = {name: tensor.to(self._job.device) for name, tensor in batch.items()}
        with head, self.arithmetic():
            logits = forward(**inputs, use_cache=False).logits.flatten(0, 1).float()
        return torch.nn.functional.cross_entropy(logits, targets.to(logits.device), reduction="sum")

    def score_held_out(self, items: Sequence[int]) -> list[Scored]:
        rows = self.held_out.take(items)
        skipped = [int(row.is_target.argmax()) for row in rows]  # a prompt needs no logits
        queries = [Query(row.tokens.tolist(), 1 + n) for row, n in zip(rows, skipped, strict=True)]
        with self.arithmetic():
            scored = token_logprobs(self.model, queries, self._job.settings.batch_size)
        return [
            Scored(-float(logprobs[row.is_target[n:]].sum()), int(row.is_target.sum()))
            for row, n, logprobs in zip(rows, skipped, scored, strict=True)
        ]

    def observing(self) -> AbstractContextManager[None]:
        return models.observing(self._job, self.model)


def train_next_token(job: Job, objective: NextToken) -> Result:
    with job.stopwatch.phase("loading"):
        loop = importlib.import_module(_LOOPS[job.settings.loop])
    with job.stopwatch.phase("warm_up"):
        if job.settings.packing:
            with objective.arithmetic():
                check_packing(objective.model.eval(), job.settings.attention)
        first_rows = range(min(job.settings.batch_size, objective.training_size))
        objective.summed_loss(objective.model, first_rows).backward()
        objective.model.zero_grad()

    monitor = Monitor(job, objective)
    loop.train(job, objective, monitor)
    result = monitor.result()
    result.samples["held_out_in_training"] = count_overlap(objective.rows, objective.held_out)
    return result
