"""Runs specs one after another in the same few real processes, which import torch only once.

`python -m support.ranks SPEC…` is one rank; `run_on_ranks` starts them all.
"""

import gc
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

from accelrepro import layout
from accelrepro.files import read_json
from accelrepro.worker.protocol import EXIT_STOPPED
from accelrepro.worker.training.monitor import Monitor
from support.in_process import run_spec


def run_on_ranks(count, specs):
    """A spec's `stop_after` sends its last rank SIGTERM at that update; it is then run again."""
    paths = os.pathsep.join([str(layout.PACKAGE.parent), str(Path(__file__).parents[1])])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = {"PYTHONPATH": paths, "WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count)}
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "support.ranks", *specs],
            env=os.environ | shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
        )
        for rank in range(count)
    ]
    try:
        assert [rank.wait(timeout=900) for rank in ranks] == [0] * count
    finally:
        for rank in ranks:
            rank.kill()


def _run(spec, stop_after=None):
    after_update = Monitor.after_update

    def stopping(monitor, *arguments):
        if monitor.step + 1 == stop_after and monitor.ranks.mine == monitor.ranks.count - 1:
            os.kill(os.getpid(), signal.SIGTERM)
        return after_update(monitor, *arguments)

    with (
        mock.patch.object(Monitor, "after_update", stopping),
        mock.patch("accelrepro.worker.accelerators.cpu.usable_cores", lambda: 8),
        # DeepSpeed refuses emulated fp16, of which the tests want only the arithmetic.
        mock.patch.object(type(deepspeed.get_accelerator()), "is_fp16_supported", lambda _: True),
    ):
        return run_spec(spec).exit_status


def _one_rank(spec):
    """Fork, so that each run has process groups and engines of its own, as in the workflow."""
    for stop_after in dict.fromkeys([read_json(spec).get("stop_after"), None]):
        if (child := os.fork()) == 0:
            status = _run(spec, stop_after)
            sys.stdout.flush()
            os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        _wait_for_the_others(spec.parent / f"ended-{stop_after}")
        if status != EXIT_STOPPED:
            return


def _wait_for_the_others(folder):
    """Or this rank's next run could join the first rank's last one, on the same port."""
    folder.mkdir(exist_ok=True)
    (folder / os.environ["RANK"]).touch()
    while len(list(folder.iterdir())) < int(os.environ["WORLD_SIZE"]):
        time.sleep(0.02)


if __name__ == "__main__":
    gc.disable()  # as the worker does while it imports
    import deepspeed
    import deepspeed.runtime.engine
    import peft  # noqa: F401
    import torch._inductor.compile_fx  # noqa: F401
    import transformers.models.llama.modeling_llama
    import transformers.models.qwen2.modeling_qwen2  # noqa: F401

    import accelrepro.worker.tasks.finetune
    import accelrepro.worker.training.strategies.pipeline
    import accelrepro.worker.training.strategies.replicated  # noqa: F401

    gc.freeze()
    for each in sys.argv[1:]:
        _one_rank(Path(each))
