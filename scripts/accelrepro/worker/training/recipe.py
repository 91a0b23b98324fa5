"""What the settings mean in updates, for either loop."""

import math
from collections.abc import Iterator
from typing import Any

import torch


class Recipe:
    def __init__(self, settings: Any, training_size: int) -> None:
        self._seed, self._training_size = settings.seed, training_size
        self.items_per_update: int = (
            settings.global_batch_size or settings.batch_size * settings.processes
        )
        self.updates_per_epoch = math.ceil(training_size / self.items_per_update)
        self.steps: int = settings.steps or settings.epochs * self.updates_per_epoch
        self.warmup_steps = math.ceil(settings.warmup_ratio * self.steps)
        self.eval_every: int = settings.eval_every or math.ceil(self.steps / 10)
        self.schedule: str = settings.schedule.replace("constant", "constant_with_warmup")

    def updates(self, after: int) -> Iterator[list[int]]:
        """Yield the items of each remaining update, in the very order of the Trainer."""
        size = self.items_per_update
        order: list[int] = []
        for step in range(after, self.steps):
            epoch, place = divmod(step, self.updates_per_epoch)
            if place == 0 or not order:
                shuffler = torch.Generator().manual_seed(self._seed + epoch)
                order = torch.randperm(self._training_size, generator=shuffler).tolist()
            yield order[place * size : (place + 1) * size]
