"""Watches a run from the card's side, and leaves what it saw in `card-RANK.json`."""

import os
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial, partialmethod
from pathlib import Path
from unittest import mock

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from accelrepro.api.card import Card
from accelrepro.api.stopwatch import WORK, Stopwatch
from accelrepro.core.files import write_json
from accelrepro.tasks.classify import images
from accelrepro.worker import ceilings
from accelrepro.worker.training.monitor import Monitor
from support.card.native import card, kernels


class _Watcher:
    def __init__(self):
        self.clock_reads, self.early_reads, self.cold_kernels = 0, set(), set()
        self.timed_attention_calls = self.timed_attention_calls_with_cudnn = 0
        self.ceiling_convolves = self.ceiling_in_tf32 = False
        self.waits_between_updates, self.timed_compilations = [], 0
        self.decoding_threads = set()
        self.compiled_operations = self.timed_optimizer_steps = 0
        self.timed_waits = self.timed_memory_reads = 0
        self._is_timing, self._known, self._waits = False, set(), None

    def after_update(self, real, *arguments):
        if self._waits is not None:
            self.waits_between_updates.append(card.card_waits() - self._waits)
        self._waits = card.card_waits()
        return real(*arguments)

    def optimizer_step(self, *_):
        self.timed_optimizer_steps += self._is_timing

    def decode(self, *arguments, real=images.decode):
        if self._is_timing:
            self.decoding_threads.add(threading.current_thread().name)
        return real(*arguments)

    def compile(self, function, dynamic=None, fullgraph=False, real=torch.compile, **_):
        def backend(graph, _examples):
            self.timed_compilations += self._is_timing
            self.compiled_operations += len(graph.graph.nodes)
            return graph.forward

        return real(function, dynamic=dynamic, fullgraph=fullgraph, backend=backend)

    def perf_counter(self, real=time.perf_counter):
        caller = sys._getframe(1)
        if caller.f_globals["__name__"].startswith("accelrepro."):
            self.clock_reads += 1
            if card.card_queued():
                self.early_reads.add(f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}")
        return real()

    def open_interval(self, stopwatch, real=Stopwatch._open_interval):
        launched, waits = kernels(), card.card_waits()
        if self._is_timing:
            self.timed_waits += waits - self._waits_at_start
            self.cold_kernels |= launched - self._known
        self._is_timing, self._known = stopwatch._open[-1:] == [WORK], launched
        self._waits_at_start = waits
        real(stopwatch)

    def in_use(self, accelerator, real=Card.in_use):
        """On a GPU, this builds `memory_stats` for every device."""
        self.timed_memory_reads += self._is_timing
        return real(accelerator)

    def attention(self, *inputs, real=torch.nn.functional.scaled_dot_product_attention, **options):
        if torch.compiler.is_compiling():  # or it would compile again whenever a count changes
            return real(*inputs, **options)
        self.timed_attention_calls += self._is_timing
        may_plan = self._is_timing and torch.backends.cuda.cudnn_sdp_enabled()
        self.timed_attention_calls_with_cudnn += may_plan
        return real(*inputs, **options)

    def convolution(self, matrix, real=ceilings._pointwise_convolution):
        self.ceiling_convolves = True
        return real(matrix)

    def matmul(self, matrix, real=ceilings._matmul):
        self.ceiling_in_tf32 = torch.backends.cuda.matmul.allow_tf32
        return real(matrix)

    def seen(self):
        public = ((name, each) for name, each in vars(self).items() if not name.startswith("_"))
        return {name: sorted(each) if isinstance(each, set) else each for name, each in public}


@contextmanager
def watched(spec):
    watcher = _Watcher()
    # As `cuda`, Inductor would write Triton for it. Under a plug-in's name it is left to fail.
    compiler = watcher.compile if torch.cuda.is_available() else torch.compile
    # As it is now: a test that stops the run has replaced it.
    after_update = partialmethod(partial(watcher.after_update, Monitor.after_update))
    with (
        mock.patch("torch.compile", compiler),
        register_optimizer_step_pre_hook(watcher.optimizer_step),
        mock.patch("time.perf_counter", watcher.perf_counter),
        mock.patch.object(Stopwatch, "_open_interval", lambda each: watcher.open_interval(each)),
        mock.patch.object(Card, "in_use", lambda each: watcher.in_use(each)),
        mock.patch.object(Monitor, "after_update", after_update),
        mock.patch.object(images, "decode", watcher.decode),
        mock.patch("torch.nn.functional.scaled_dot_product_attention", watcher.attention),
        mock.patch.object(ceilings, "_pointwise_convolution", watcher.convolution),
        mock.patch.object(ceilings, "_matmul", watcher.matmul),
        # The probes of a GPU's rates would take this card seconds.
        mock.patch.multiple(
            ceilings, _SIZES=(128,), _CARD_BUFFER_BYTES=1 << 20, _MIN_CPU_BUFFER_BYTES=1 << 20
        ),
        mock.patch("accelrepro.worker.probe._matmul_seconds", lambda job, dtype: 1),
    ):
        yield
    write_json(spec.with_name(f"card-{os.environ.get('RANK', 0)}.json"), watcher.seen())
