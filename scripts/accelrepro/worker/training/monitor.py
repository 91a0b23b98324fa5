"""Everything around the updates, the same for any loop: timing, held-out loss and resuming."""

import math
import signal
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from accelrepro.worker import models
from accelrepro.worker.job import Job
from accelrepro.worker.likelihood import Query, token_logprobs
from accelrepro.worker.protocol import Failed, Stopped
from accelrepro.worker.stopwatch import WORK
from accelrepro.worker.training.checkpoints import Checkpoints
from accelrepro.worker.training.ranks import Ranks
from accelrepro.worker.training.rows import Rows


class Monitor:
    """A loop calls `start`, `after_update` for each update, and `finish`. When `after_update`
    returns True, it saves into `checkpoints.folder(step)` and then calls `saved`."""

    def __init__(self, job: Job, model: Any, held_out: Rows, steps: int) -> None:
        self._job, self._model, self._held_out = job, model, held_out
        self._eval_every = job.settings.eval_every or math.ceil(steps / 10)
        self._unread_losses: list[torch.Tensor] = []
        self._stop_asked = self._stopping = False
        self._last_saved = time.monotonic()
        self._first_update = ExitStack()
        self.steps = steps
        self.checkpoints = Checkpoints(job.checkpoints)
        self.history: list[dict[str, Any]] = []  # an entry an update, after one for the start
        self.initial_loss_sums: list[float] = []
        self.loss_sums: list[float] = []
        self.resume_from: Path | None = None
        if latest := self.checkpoints.latest():
            self.resume_from, progress = latest
            self.history, self.initial_loss_sums = (
                progress["history"],
                progress["initial_loss_sums"],
            )
            job.stopwatch.add(progress["stopwatch"])
            job.observed["resumed_at_step"] = self.step

    @property
    def step(self) -> int:
        return max(len(self.history) - 1, 0)

    def start(self) -> None:
        self._ranks = Ranks()
        self._job.observed["processes"] = self._ranks.count
        if self._ranks.count != self._job.settings.processes:
            raise Failed(
                f"`processes` is {self._job.settings.processes}, but {self._ranks.count} joined."
            )
        if not self.history:
            self.history.append({"step": 0})
            self._evaluate()
            self.initial_loss_sums = self.loss_sums
        for each in (signal.SIGTERM, signal.SIGINT):
            signal.signal(each, self._ask_to_stop)
        # What counts is the precision of the loop's own passes, whatever it was configured with.
        self._first_update.enter_context(models.observing(self._job, self._model))
        self._ranks.wait_for_all()
        self._job.stopwatch.enter(WORK)

    def after_update(self, loss: torch.Tensor, tokens: int, learning_rate: float) -> bool:
        """Take this rank's share of the update's mean loss, and the whole update's tokens."""
        self._first_update.close()
        # Reading the loss now would stall the device at every update.
        self._unread_losses.append(loss.detach())
        self.history.append(
            {"step": self.step + 1, "tokens": tokens, "learning_rate": learning_rate}
        )
        if self.step % self._eval_every == 0 or self.step == self.steps:
            self._evaluate()
        latest = next(entry for entry in reversed(self.history) if "eval_loss" in entry)
        remark = f", held-out loss {latest['eval_loss']:.3f}"
        self._job.progress("updates", self.step, self.steps, remark)
        if self.step == self.steps:
            return False

        is_due = time.monotonic() - self._last_saved >= self._job.checkpoint_every_s
        votes = self._ranks.gather((self._stop_asked, is_due))
        self._stopping = any(stop for stop, _ in votes)
        if not self._stopping and not any(due for _, due in votes):
            return False
        self._job.stopwatch.enter("saving")
        self._read_losses()
        return True

    def saved(self) -> None:
        self._merge_peak_memory()  # this also waits until every rank has written its files
        if self._ranks.mine == 0:
            progress = {
                "history": self.history,
                "initial_loss_sums": self.initial_loss_sums,
                "stopwatch": self._job.stopwatch.state(),
            }
            self.checkpoints.commit(self.step, progress)
        self._ranks.wait_for_all()
        if self._stopping:
            raise Stopped
        self._last_saved = time.monotonic()
        self._job.stopwatch.leave()

    def finish(self) -> None:
        self._job.stopwatch.leave()
        self._merge_peak_memory()
        self._ranks.close()

    def _ask_to_stop(self, *_: Any) -> None:
        self._stop_asked = True

    def _merge_peak_memory(self) -> None:
        peaks = self._ranks.gather(self._job.stopwatch.peak_memory_bytes)
        self._job.stopwatch.peak_memory_bytes = max(filter(None, peaks), default=None)

    def _read_losses(self) -> None:
        shares = self._ranks.gather([loss.item() for loss in self._unread_losses])
        entries = self.history[len(self.history) - len(self._unread_losses) :]
        for entry, parts in zip(entries, zip(*shares, strict=True), strict=True):
            entry["loss"] = sum(parts)
            if not math.isfinite(entry["loss"]):
                raise Failed(
                    f"The loss became NaN or infinite at update {entry['step']}. "
                    "Lower `learning_rate`, or try a wider `precision`."
                )
        self._unread_losses.clear()

    def _evaluate(self) -> None:
        job, ranks, rows = self._job, self._ranks, self._held_out
        with job.stopwatch.phase("quality"), models.arithmetic(job, self._model):
            self._read_losses()
            mine = [
                Query(row.tolist(), 1)
                for row in rows.take(range(len(rows))[ranks.mine :: ranks.count])
            ]
            self._model.eval()
            scored = token_logprobs(self._model, mine, job.settings.batch_size)
            self._model.train()
            self.loss_sums = [0.0] * len(rows)
            for rank, sums in enumerate(ranks.gather([-float(each.sum()) for each in scored])):
                self.loss_sums[rank :: ranks.count] = sums
        self.history[-1]["eval_loss"] = sum(self.loss_sums) / int((rows.lengths - 1).sum())
