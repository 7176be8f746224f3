"""Stand-in for SGLang's compiled CPU kernels, which are not on PyPI.

SGLang imports them at start-up even when plain PyTorch does the work.
Any name can be imported from here; calling one fails loudly.
"""

from collections.abc import Callable
from typing import NoReturn


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*_args: object, **_kwargs: object) -> NoReturn:
        raise NotImplementedError(f"sgl_kernel.{name} is only a stand-in")

    return missing
