"""Next-token prediction as an objective: what `pretrain` and `finetune` share."""

import importlib
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from accelrepro.api import usage
from accelrepro.api.job import Job, Result
from accelrepro.api.settings.training import NextTokenSettings
from accelrepro.formats.indexed import IGNORED, Documents
from accelrepro.formats.partition import check_split
from accelrepro.worker import models
from accelrepro.worker.anatomy import stack_of
from accelrepro.worker.attention_backends import recording_attention_backends
from accelrepro.worker.deferred.loading import load_deferred
from accelrepro.worker.fast.head import ChunkedHead, Head
from accelrepro.worker.fast.layers import fuse_layers
from accelrepro.worker.fast.loss import summed_cross_entropy
from accelrepro.worker.fast.prefix_tree import attend_over_trees
from accelrepro.worker.fast.varlen import attend_within_rows
from accelrepro.worker.inference import likelihood
from accelrepro.worker.inference.likelihood import PaddedScorer, Query, logits_only_at
from accelrepro.worker.precision import DTYPES, arithmetic, tf32_matmuls
from accelrepro.worker.proof.training import prove_training
from accelrepro.worker.training import batches
from accelrepro.worker.training.balancing import Balancing
from accelrepro.worker.training.layout import Layout
from accelrepro.worker.training.monitor import Monitor
from accelrepro.worker.training.objective import Batch, Objective, Scored
from accelrepro.worker.training.rows import Corpus, TokenRow
from accelrepro.worker.training.strategies import divides_the_model
from accelrepro.worker.training.vocabulary_shard import VocabularyShard
from accelrepro.worker.transfers import all_to_device

_LOOPS = {
    "accelerate": "accelrepro.worker.training.loop",
    "trainer": "accelrepro.worker.training.trainer",
}


class NextToken(Objective):
    unit = "tokens"
    vocabulary_shard: VocabularyShard | None = None  # set once the head is divided
    head: Head | None = None  # set if a technique computes it in the model's place

    def __init__(
        self, job: Job[NextTokenSettings], model: Any, tokenizer: Any, max_length: int
    ) -> None:
        self._job, self.model, settings = job, model, job.settings
        if len(tokenizer) > len(model.get_input_embeddings().weight):  # it may never use them
            models.check_vocabulary(model, int(Documents(job.data / "tokens.bin").tokens.max()))
        self.corpus = corpus = Corpus(job.data, settings, max_length)
        self.rows, self.held_out = corpus.training, corpus.held_out
        self.training_size, self.held_out_size = len(self.rows), len(self.held_out)
        self.test_size = len(corpus.test)
        self.longest = max(
            int(each.lengths.max(initial=0)) for each in (self.rows, self.held_out, corpus.test)
        )
        self._parameters = model.num_parameters()  # while it is whole
        # An adapter's weights are fp32 even where the frozen ones are not.
        self._trained_type = next(each.dtype for each in model.parameters() if each.requires_grad)
        self.layout = Layout(
            settings, models.attention_of(model), self.longest, job.device.type == "cpu"
        )
        self._balancing = Balancing(model, settings)

    def arithmetic(self) -> AbstractContextManager[Any]:
        return arithmetic(self._job, self._trained_type)

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        with super().warming_up(), recording_attention_backends(self._job):
            yield

    def amounts(self, items: Sequence[int]) -> tuple[int, int]:
        rows = self.rows.take(items)
        return sum(len(row.tokens) for row in rows), sum(int(row.is_target.sum()) for row in rows)

    def lay_out(self, items: Sequence[int]) -> Batch:
        return self.layout(self.rows.take(items))

    def loss(self, forward: Any, batch: Batch, weight: float | torch.Tensor) -> torch.Tensor:
        summed, outputs = self._loss_and_outputs(forward, all_to_device(batch, self._job.device))
        if (balancing := self._balancing.loss(outputs)) is None:
            return summed * weight
        return summed * weight + balancing * (weight > 0)

    def loss_of(self, forward: Any, batch: Batch) -> torch.Tensor:
        """Return the summed cross-entropy alone, of a batch that is on the model's device."""
        return self._loss_and_outputs(forward, batch)[0]

    def cross_entropy(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """The plain loss. It is a method so that `compile` can take its place."""
        return torch.nn.functional.cross_entropy(logits.float(), targets, reduction="sum")

    def _loss_and_outputs(self, forward: Any, batch: Batch) -> tuple[torch.Tensor, Any]:
        head, targets = self.head, batch["targets"]
        if isinstance(head, ChunkedHead):
            with head.taking_inputs() as taken:
                outputs = self._outputs(forward, batch)
            return head.summed_cross_entropy(taken[0], targets), outputs
        with head.padded() if head else nullcontext():
            outputs = self._outputs(forward, batch)
        if head:
            head.rule_out_padding(outputs.logits)
        logits = outputs.logits.flatten(0, 1)
        if self.vocabulary_shard:
            return self.vocabulary_shard.summed_cross_entropy(logits, targets), outputs
        loss = summed_cross_entropy if self._job.settings.fused_loss else self.cross_entropy
        return loss(logits, targets), outputs

    def _outputs(self, forward: Any, batch: Batch) -> Any:
        places = logits_only_at(self.model, batch["places"]) if "places" in batch else nullcontext()
        with places, self.arithmetic():
            return self.layout.run(self.model, batch, forward)

    def held_out_order(self, items: Sequence[int]) -> Sequence[int]:
        lengths = [*self.held_out.lengths, *self.corpus.test.lengths]
        return sorted(items, key=lambda item: -lengths[item])  # similar lengths pad little

    def score_held_out(self, items: Sequence[int]) -> list[Scored]:
        size = self.held_out_size
        rows = [self.held_out[i] if i < size else self.corpus.test[i - size] for i in items]
        if isinstance(self.head, ChunkedHead):
            return self._score_in_chunks(self.head, rows)
        skipped = [int(row.is_target.argmax()) for row in rows]  # a prompt needs no logits
        queries = [Query(row.tokens.tolist(), 1 + n) for row, n in zip(rows, skipped, strict=True)]
        with self.arithmetic():
            scored = likelihood.token_logprobs(
                PaddedScorer(self.model),
                queries,
                self._job.settings.batch_size,
                from_logits=self.vocabulary_shard.logprobs if self.vocabulary_shard else None,
            )
        return [
            Scored(-float(logprobs[row.is_target[n:]].sum()), int(row.is_target.sum()))
            for row, n, logprobs in zip(rows, skipped, scored, strict=True)
        ]

    @torch.no_grad()
    def _score_in_chunks(self, head: ChunkedHead, rows: Sequence[TokenRow]) -> list[Scored]:
        scores: list[Scored] = []
        size = self._job.settings.batch_size
        for first in range(0, len(rows), size):
            batch = batches.pad(rows[first : first + size])
            tokens, labels = (batch[name].to(self._job.device) for name in ("input_ids", "labels"))
            targets = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORED)
            with head.taking_inputs() as taken, self.arithmetic():
                self.model(input_ids=tokens, use_cache=False)
            losses = head.losses(taken[0].hidden, targets.flatten()).view_as(targets).sum(1)
            scores += map(Scored, losses.tolist(), (targets != IGNORED).sum(1).tolist())
        return scores

    def observing(self) -> AbstractContextManager[None]:
        return models.observing(self._job, self.model, self._parameters)


def load_to_train(job: Job[NextTokenSettings], default_weights: str) -> Any:
    settings = job.settings
    sizes = (settings.tensor_parallel, settings.pipeline_parallel)
    check_split(models.load_config(job).to_dict(), *sizes, settings.save_format == "megatron")
    if divides_the_model(settings):
        return load_deferred(job, default_weights)
    return models.load_model(job, default_weights, to_train=True)


def train_next_token(job: Job[NextTokenSettings], objective: NextToken) -> Result:
    with job.stopwatch.phase("loading"):
        loop = importlib.import_module(_LOOPS[job.settings.loop])
    model = objective.model.eval()
    with job.stopwatch.phase("warm_up"):
        _turn_on_fast_paths(job, objective)
    if job.settings.activation_checkpointing:
        _checkpoint_blocks(model, job.settings.compile)

    monitor = Monitor(job, objective)
    vocabulary = objective.model.config.get_text_config().vocab_size
    with tf32_matmuls(job.device, job.settings.tf32_matmul):
        loop.train(job, objective, monitor)
    result = monitor.result()
    if job.rank == 0:
        result.samples["held_out_in_training"] = objective.corpus.overlap()
        result.samples["uniform_loss"] = math.log(vocabulary)
    return result


def _turn_on_fast_paths(job: Job[NextTokenSettings], objective: NextToken) -> None:
    settings, model = job.settings, objective.model
    if settings.fused_layers:
        fuse_layers(model)
    with objective.arithmetic(), models.runnable(model):
        if settings.share_prefixes:
            attend_over_trees(model)
        if settings.varlen_attention:
            attend_within_rows(model)
        if settings.chunked_loss or settings.pad_vocabulary:
            kind = ChunkedHead if settings.chunked_loss else Head
            objective.head = kind(model, DTYPES[settings.precision], settings.pad_vocabulary)
    prove_training(job, model, objective.longest, objective.layout, objective.loss_of)


def _checkpoint_blocks(model: Any, is_compiled: bool) -> None:
    if not is_compiled:
        model.gradient_checkpointing_enable({"use_reentrant": False, "context_fn": _checkpointed})
        return

    def check(block: Any, _inputs: Any) -> None:
        if block.gradient_checkpointing and block.training:
            usage.mark("activation_checkpointing")

    model.gradient_checkpointing_enable({"use_reentrant": False})  # compiled code takes no context
    stack_of(model)[0].register_forward_pre_hook(check)


def _checkpointed() -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
    """torch calls this for each block that it will compute again."""
    usage.mark("activation_checkpointing")
    return nullcontext(), nullcontext()
