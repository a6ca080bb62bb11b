"""Loads the compiled binding and the library, once for the package."""

import atexit
import os
from pathlib import Path

HERE = Path(__file__).resolve().parent
PATH = HERE / "lib" / "libhaulway.so.1"

if not PATH.exists():
    raise ImportError(
        f"{HERE} holds Haulway's Python sources without the library. Run `pip install .` in the "
        "checkout, or put the `wheel` folder of a build on PYTHONPATH."
    )

from . import _binding as binding  # noqa: E402
from . import _threads  # noqa: E402

RELEASE = binding.load(os.fsencode(PATH))

atexit.register(_threads.join)  # which runs second, when the agents are closed
atexit.register(binding.abandon_all)
os.register_at_fork(after_in_child=binding.after_fork)

__all__ = ["HERE", "PATH", "RELEASE", "binding"]
