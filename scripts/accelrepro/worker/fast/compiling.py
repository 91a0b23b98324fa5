"""`compile`: torch.compile, where a machine that cannot is `unsupported`."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from accelrepro.worker.accelerators.software import in_one_line
from accelrepro.worker.protocol import Unsupported

_ON_A_CARD: dict[str, Any] = {"coordinate_descent_tuning": True}
_ON_A_CPU: dict[str, Any] = {
    "cpp_wrapper": True,  # it has no graphs to spare it Python between the kernels
    "realize_opcount_threshold": 4,  # or a norm is computed anew for each row of the next matrix
}


def never_again(settings: Any) -> AbstractContextManager[Any]:
    """Return a context in which compiling, which would be on the clock, is an error."""
    return torch.compiler.set_stance("fail_on_recompile") if settings.compile else nullcontext()


def compiled(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """The first call compiles, for its very shapes."""
    options = _ON_A_CPU if device.type == "cpu" else _ON_A_CARD
    optimised = torch.compile(function, dynamic=False, options=dict(options))
    return refusing_what_does_not_compile()(optimised)


@contextmanager
def refusing_what_does_not_compile() -> Iterator[None]:
    try:
        yield
    except torch._dynamo.exc.BackendCompilerFailed as error:
        cause = in_one_line(error.inner_exception)
        raise Unsupported(f"torch.compile does not work here: {cause}") from error
