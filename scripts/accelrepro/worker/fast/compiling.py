"""`compile`: torch.compile. A run is `unsupported` where the compiler fails."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch

from accelrepro.api import usage
from accelrepro.api.settings.base import Settings
from accelrepro.core.protocol import Unsupported
from accelrepro.core.software import in_one_line

_MOST_VERSIONS = 256  # blocks may differ, by their window or their number; torch's limit is 8


def forbid_recompile(settings: Settings) -> AbstractContextManager[Any]:
    """Return a context in which compiling, which would be on the clock, is an error."""
    return torch.compiler.set_stance("fail_on_recompile") if settings.compile else nullcontext()


def is_recompile(error: RuntimeError) -> bool:
    """Say whether `forbid_recompile` raised it. torch gives that error no type of its own."""
    return "fail_on_recompile" in str(error)


def mark_if_compiled() -> None:
    """Call it in code that is to be compiled: torch may be set to run it eagerly."""
    if torch.compiler.is_compiling():
        usage.mark("compile")


def compiled(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """The first call compiles, for exactly its shapes."""
    optimised = torch.compile(function, dynamic=False, options=decoding_options(device))
    return unsupported_if_compile_fails()(optimised)


def decoding_options(device: torch.device) -> dict[str, Any]:
    # A CPU has no graphs to avoid Python's overhead between kernels, so C++ calls them.
    return {"cpp_wrapper" if device.type == "cpu" else "coordinate_descent_tuning": True}


class CompiledMethods:
    """Methods of given objects, each compiled whole."""

    def __init__(
        self,
        methods: list[tuple[Any, str]],
        shapes_vary: bool,
        options: dict[str, Any] | None = None,
    ) -> None:
        self._methods = methods
        self._call = torch.compile(_call, fullgraph=True, dynamic=shapes_vary, options=options)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Within, the objects have the compiled methods."""
        for owner, name in self._methods:
            vars(owner)[name] = partial(self._call, getattr(type(owner), name), owner)
        try:
            with (
                torch._dynamo.config.patch(cache_size_limit=_MOST_VERSIONS),
                unsupported_if_compile_fails(),
            ):
                yield
        except (torch._dynamo.exc.Unsupported, torch._dynamo.exc.UserError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise Unsupported(f"torch.compile cannot trace this model: {cause}") from error
        finally:
            for owner, name in self._methods:
                del vars(owner)[name]


def _call(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    mark_if_compiled()
    return function(*arguments, **options)


@contextmanager
def unsupported_if_compile_fails() -> Iterator[None]:
    try:
        yield
    except torch._dynamo.exc.BackendCompilerFailed as error:
        cause = in_one_line(error.inner_exception)
        raise Unsupported(f"torch.compile does not work here: {cause}") from error
