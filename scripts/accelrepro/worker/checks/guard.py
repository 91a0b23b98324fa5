"""What a check's process needs before it imports torch, as even that may hang."""

import faulthandler
import os
import shlex
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelrepro.files import write_json
from accelrepro.worker.accelerators import ACCELERATORS
from accelrepro.worker.protocol import FAILURES

_GRACE_S = 5
_CACHES = (
    "TMPDIR", "XDG_CACHE_HOME", "HF_HOME", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR",
    *(name for accelerator in ACCELERATORS for name in accelerator.kernel_caches),
)  # fmt: skip


def caches_in(folder: str) -> dict[str, str]:
    """Return the variables that keep what libraries and compilers write in one folder."""
    return dict.fromkeys(_CACHES, folder)


def _plainly_named(folder: str) -> str:
    """torch.compile splits a path at its spaces, so find the folder a name without any."""
    if shlex.quote(folder) == folder:
        return folder
    alias = f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}"
    return alias if Path(alias).exists() else "/tmp"


@contextmanager
def guarding(spec: dict[str, Any]) -> Iterator[None]:
    if "scratch" in spec:
        os.environ.update(caches_in(_plainly_named(spec["scratch"])))
    if spec["settings"]["check"] == "on_device":
        for accelerator in ACCELERATORS:  # on a cluster, `auto` is yet to be settled
            os.environ.update(accelerator.fallback_variables())
    seconds, log = spec["settings"]["time_limit_s"], sys.__stderr__ or sys.stderr

    def give_up() -> None:
        """A stuck driver heeds no exception, so leave the failure behind and exit on the spot."""
        failure = Path(spec["output"]) / FAILURES.replace("*", os.environ.get("RANK", "0"))
        write_json(failure, {"status": "timed_out", "reason": f"No answer within {seconds:g} s."})
        faulthandler.dump_traceback(log)
        os._exit(1)

    timer = threading.Timer(seconds, give_up)
    timer.start()
    # These need no interpreter lock, which whatever hangs or crashes may hold.
    faulthandler.enable(log)
    faulthandler.dump_traceback_later(seconds + _GRACE_S, exit=True, file=log)
    try:
        yield
    finally:
        timer.cancel()
        faulthandler.cancel_dump_traceback_later()
