"""How much of the processor other programs take during a run. The kit cannot keep them off."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress

import psutil

_SAMPLES_IN_A_WINDOW = 4  # a few seconds: shorter bursts are mostly the clock's own granularity


class OtherLoad:
    def __init__(self) -> None:
        self.peak: float | None = None
        self._own_s: dict[int, float] = {}
        self._samples: deque[tuple[float, float]] = deque(maxlen=_SAMPLES_IN_A_WINDOW)

    def sample(self, own: Iterable[psutil.Process]) -> None:
        for process in own:
            with suppress(psutil.Error):
                self._own_s[process.pid] = sum(process.cpu_times()[:2])
        cores = psutil.cpu_times(percpu=True)
        if hasattr(psutil.Process, "cpu_affinity"):
            cores = [cores[n] for n in psutil.Process().cpu_affinity() if n < len(cores)]
        busy = sum(
            each.user + each.nice + each.system + getattr(each, "steal", 0) for each in cores
        )
        resting = sum(each.idle + getattr(each, "iowait", 0) for each in cores)
        self._samples.append((busy - sum(self._own_s.values()), busy + resting))
        (others_then, all_then), (others_now, all_now) = self._samples[0], self._samples[-1]
        if len(self._samples) == _SAMPLES_IN_A_WINDOW and all_now > all_then:
            self.peak = max(self.peak or 0, (others_now - others_then) / (all_now - all_then))
