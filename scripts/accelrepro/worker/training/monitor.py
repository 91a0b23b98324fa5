"""Everything around the updates, the same for any loop: timing, held-out loss and resuming."""

import math
import signal
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from accelrepro.files import write_json_lines
from accelrepro.worker.job import Job, Result
from accelrepro.worker.protocol import Failed, Stopped
from accelrepro.worker.stopwatch import WORK
from accelrepro.worker.training.checkpoints import Checkpoints
from accelrepro.worker.training.objective import Objective, Scored
from accelrepro.worker.training.ranks import Ranks
from accelrepro.worker.training.recipe import Recipe


class Monitor:
    """A loop calls `start`, `after_update` for each update, and `finish`. When `after_update`
    returns True, it saves into `checkpoints.folder(step)` and then calls `saved`."""

    def __init__(self, job: Job, objective: Objective) -> None:
        self._job, self._objective = job, objective
        self._unread_losses: list[torch.Tensor] = []
        self._stop_asked = self._stopping = False
        self._last_saved = time.monotonic()
        self._first_update = ExitStack()
        self.recipe = Recipe(job.settings, objective.training_size)
        self.checkpoints = Checkpoints(job.checkpoints)
        self.history: list[dict[str, Any]] = []  # an entry an update, after one for the start
        self.epoch_ends_s: list[float] = []
        self.initial_scores: list[Scored] = []
        self.scores: list[Scored] = []
        self.resume_from: Path | None = None
        if latest := self.checkpoints.latest():
            self.resume_from, progress = latest
            self.history, self.epoch_ends_s = progress["history"], progress["epoch_ends_s"]
            self.initial_scores = [Scored(*each) for each in progress["initial_scores"]]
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
            self.initial_scores = self.scores
        for each in (signal.SIGTERM, signal.SIGINT):
            signal.signal(each, self._ask_to_stop)
        # What counts is the precision of the loop's own passes, whatever it was configured with.
        self._first_update.enter_context(self._objective.observing())
        self._ranks.wait_for_all()
        self._job.stopwatch.enter(WORK)

    def after_update(self, loss: torch.Tensor, amount: int, learning_rate: float) -> bool:
        """Take this rank's share of the update's mean loss, and the whole update's units."""
        self._first_update.close()
        # Reading the loss now would stall the device at every update.
        self._unread_losses.append(loss.detach())
        unit, recipe = self._objective.unit, self.recipe
        self.history.append({"step": self.step + 1, unit: amount, "learning_rate": learning_rate})
        if self.step % recipe.updates_per_epoch == 0:
            self.epoch_ends_s.append(self._job.stopwatch.read(WORK))
        if self.step % recipe.eval_every == 0 or self.step == recipe.steps:
            self._evaluate()
        latest = next(entry for entry in reversed(self.history) if "eval_loss" in entry)
        remark = f", held-out loss {latest['eval_loss']:.3f}"
        self._job.progress("updates", self.step, recipe.steps, remark)
        if self.step == recipe.steps:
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
                "epoch_ends_s": self.epoch_ends_s,
                "initial_scores": self.initial_scores,
                "stopwatch": self._job.stopwatch.state(),
            }
            self.checkpoints.commit(self.step, progress)
        self._ranks.wait_for_all()
        if self._stopping:
            raise Stopped
        self._last_saved = time.monotonic()
        self._job.stopwatch.leave()

    def finish(self, optimizer: torch.optim.Optimizer) -> None:
        self._job.stopwatch.leave()
        # fp16's loss scaling drops an update whose gradients overflow, and only Adam keeps count.
        self._updates_made = max(
            (int(each["step"]) for each in optimizer.state.values()), default=0
        )
        self._merge_peak_memory()
        self._ranks.close()
        if self._ranks.mine == 0:
            write_json_lines(self._job.output / "metrics.jsonl", self.history)

    def result(self) -> Result:
        start, *updates = self.history
        last_tenth = updates[-math.ceil(len(updates) / 10) :]
        unit = self._objective.unit
        amount = sum(update[unit] for update in updates)
        return Result(
            metrics={
                f"{unit}_per_s": amount / self._job.stopwatch.seconds[WORK],
                "train_loss": sum(update["loss"] for update in last_tenth) / len(last_tenth),
                "eval_loss": updates[-1]["eval_loss"],
                "initial_eval_loss": start["eval_loss"],
                "steps": len(updates),
            },
            work={"updates": self._updates_made, unit: amount},
            samples={
                "loss_sums": [each.loss_sum for each in self.scores],
                "initial_loss_sums": [each.loss_sum for each in self.initial_scores],
                "target_counts": [each.targets for each in self.scores],
                "epoch_ends_s": self.epoch_ends_s,
            },
        )

    def _ask_to_stop(self, *_: Any) -> None:
        self._stop_asked = True

    def _merge_peak_memory(self) -> None:
        peaks = self._ranks.gather(self._job.stopwatch.peak_memory_bytes)
        self._job.stopwatch.peak_memory_bytes = max(filter(None, peaks), default=None)

    def _read_losses(self) -> None:
        shares = self._ranks.gather([loss.item() for loss in self._unread_losses])
        entries = self.history[len(self.history) - len(self._unread_losses) :]
        for entry, parts in zip(entries, zip(*shares, strict=True), strict=True):
            entry["loss"] = self._finite(sum(parts), entry["step"])
        self._unread_losses.clear()

    def _evaluate(self) -> None:
        ranks, objective = self._ranks, self._objective
        with self._job.stopwatch.phase("quality"):
            self._read_losses()
            objective.model.eval()
            mine = objective.score_held_out(range(ranks.mine, objective.held_out_size, ranks.count))
            objective.model.train()
            shares = ranks.gather(mine)
        places = (divmod(index, ranks.count) for index in range(objective.held_out_size))
        self.scores = [shares[rank][place] for place, rank in places]
        loss = sum(each.loss_sum for each in self.scores) / sum(
            each.targets for each in self.scores
        )
        self.history[-1]["eval_loss"] = self._finite(loss, self.step)

    @staticmethod
    def _finite(loss: float, step: int) -> float:
        if not math.isfinite(loss):
            raise Failed(
                f"The loss became NaN or infinite at update {step}. "
                "Lower `learning_rate`, or try a wider `precision`."
            )
        return loss
