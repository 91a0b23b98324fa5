"""`pretrain`: causal language-model training on tokenised documents."""

import importlib
import math
from typing import Any

from accelrepro.data.indexed import Documents
from accelrepro.files import write_json_lines
from accelrepro.worker import models
from accelrepro.worker.job import Job, Result
from accelrepro.worker.stopwatch import WORK
from accelrepro.worker.training.batches import check_packing, pack, pad
from accelrepro.worker.training.loop import summed_loss
from accelrepro.worker.training.monitor import Monitor
from accelrepro.worker.training.recipe import total_steps
from accelrepro.worker.training.rows import Rows, count_overlap, split

_LOOPS = {
    "accelerate": "accelrepro.worker.training.loop",
    "trainer": "accelrepro.worker.training.trainer",
}


def run(job: Job) -> Result:
    settings, stopwatch = job.settings, job.stopwatch
    with stopwatch.phase("loading"):
        loop = importlib.import_module(_LOOPS[settings.loop])
        model = models.load_model(job, default_weights="fp32")
        documents = Documents(job.data / "tokens.bin")
        models.check_vocabulary(model, int(documents.tokens.max()))
        max_length = models.length_within_context(model, settings.max_length, "max_length")
        rows, held_out = split(documents, settings.held_out, settings.split_seed, max_length)
    with stopwatch.phase("warm_up"):
        _warm_up(job, model, rows)

    monitor = Monitor(job, model, held_out, total_steps(job, len(rows)))
    loop.train(job, model, rows, monitor)

    if job.rank == 0:
        with stopwatch.phase("saving"):
            model.save_pretrained(job.output / "model")
            models.load_tokenizer(job).save_pretrained(job.output / "model")
            write_json_lines(job.output / "metrics.jsonl", monitor.history)
    start, *updates = monitor.history
    last_tenth = updates[-math.ceil(len(updates) / 10) :]
    tokens = sum(update["tokens"] for update in updates)
    return Result(
        metrics={
            "tokens_per_s": tokens / stopwatch.seconds[WORK],
            "train_loss": sum(update["loss"] for update in last_tenth) / len(last_tenth),
            "eval_loss": updates[-1]["eval_loss"],
            "initial_eval_loss": start["eval_loss"],
            "steps": len(updates),
        },
        work={"updates": len(updates), "tokens": tokens},
        samples={
            "loss_sums": monitor.loss_sums,
            "initial_loss_sums": monitor.initial_loss_sums,
            "token_counts": (held_out.lengths - 1).tolist(),
            "held_out_in_training": count_overlap(rows, held_out),
        },
    )


def _warm_up(job: Job, model: Any, rows: Rows) -> None:
    """Make one pass forward and back, which leaves the weights as they are."""
    lay_out = pack if job.settings.packing else pad
    batch = lay_out(rows.take(range(min(job.settings.batch_size, len(rows)))))
    with models.arithmetic(job, model):
        if job.settings.packing:
            check_packing(model)
        loss = summed_loss(model, model, batch, job.settings.skip_unused_logits)
    loss.backward()
    model.zero_grad()
