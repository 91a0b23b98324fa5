"""`graphs`: the work on a batch is recorded once for each shape, and then only replayed.

A small model's kernels are over before Python has launched the next. A replay launches them all.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from accelrepro.api.job import Job
from accelrepro.api.settings.training import TrainingSettings
from accelrepro.worker.training.monitor import Monitor
from accelrepro.worker.training.objective import Batch
from accelrepro.worker.training.strategies.base import Pass
from accelrepro.worker.training.strategies.compiled import Compiled
from accelrepro.worker.transfers import to_device

Tensor = torch.Tensor
Work = Callable[[Batch], Tensor]


class Graphed(Compiled):
    """A graph is a whole update if that is one pass, and the host need not decide anything.

    Otherwise it is a forward and backward pass, and all graphs add to the same gradients.
    """

    def __init__(self, job: Job[TrainingSettings], objective: Any, monitor: Monitor) -> None:
        super().__init__(job, objective, monitor)
        self._graphs: dict[Any, tuple[Batch, Callable[[], Tensor]]] = {}
        # A graph reads what changes between replays from tensors.
        self._weight, self._scale, self._learning_rate = (
            torch.zeros((), device=job.device) for _ in range(3)
        )
        self._records_updates = bool(
            self.passes_per_update == 1
            and self.settings.precision != "fp16"
            and self.optimizer.defaults.get("fused")
        )
        for parameter in [] if self._records_updates else self.trained:
            parameter.grad = torch.zeros_like(parameter)

    def _clear_gradients(self) -> None:
        self.optimizer.zero_grad(set_to_none=self._records_updates)

    def _update(self, passes: list[Pass], learning_rate: float) -> Tensor:
        if not (self._records_updates and passes[0].weight):
            return super()._update(passes, learning_rate)
        self._learning_rate.fill_(learning_rate)
        return self._replay(self._whole_update, passes[0]).clone()

    def _forward_backward(self, batch: Pass) -> Tensor:
        if not batch.weight:  # a warm-up: record later, with the optimiser's state in memory
            return super()._forward_backward(batch)
        return self._replay(self._one_pass, batch)

    def _one_pass(self, inputs: Batch) -> Tensor:
        loss = self.objective.loss(self.forward, inputs, self._weight)
        (loss * self._scale).backward()
        return loss.detach()

    def _whole_update(self, inputs: Batch) -> Tensor:
        loss, optimizer = self._one_pass(inputs), self.optimizer
        # As for a GradScaler, the fused kernel divides the gradients, or skips the step.
        optimizer.found_inf = (self._scale == 0).float()
        if limit := self.settings.max_grad_norm:
            optimizer.grad_scale = ((self._gradient_norm() + 1e-6) / limit).clamp(min=1)
        for group in optimizer.param_groups:
            group.update(lr=self._learning_rate, capturable=True)
        with warnings.catch_warnings():  # the call before the capture
            warnings.filterwarnings("ignore", ".* constructed with capturable=True")
            optimizer.step()
        self._clear_gradients()
        return loss

    def _replay(self, work: Work, batch: Pass) -> Tensor:
        """The result is valid until the next replay."""
        shapes = tuple((name, each.shape) for name, each in batch.inputs.items())
        if shapes not in self._graphs:
            with self._compiling():
                self._graphs[shapes] = self._record(work, batch.inputs)
        inputs, replay = self._graphs[shapes]
        for name, tensor in batch.inputs.items():
            inputs[name].copy_(to_device(tensor, self.job.device))
        self._weight.fill_(batch.weight)
        self._scale.fill_(self.scale.value)
        return replay()

    def _record(self, work: Work, example: Batch) -> tuple[Batch, Callable[[], Tensor]]:
        device, accelerator = self.job.device, self.job.accelerator
        inputs = {name: tensor.to(device, copy=True) for name, tensor in example.items()}
        self._scale.zero_()  # recording really does the work, and must change nothing
        replay = accelerator.record(partial(work, inputs))
        # A replay allocates nothing, so its activations are seen only now.
        self.job.stopwatch.note_memory(accelerator.peak_memory_bytes())
        return inputs, replay
