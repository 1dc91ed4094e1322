"""TensorFlow and Keras, imported on first use.

They take seconds to load. Deferring that keeps `--help`, flag errors and env workers quick.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import importlib.util
import os
import random
import sys
import warnings
from collections.abc import Iterator
from typing import Any

freeze_imports = False  # Whether to call `gc.freeze` after these imports; see `process`.
frozen = False  # Whether that has happened. Asking `gc.get_freeze_count` takes 50 ms.


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Discards what native code writes to file descriptor 2, as oneDNN's banner does."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        sys.stderr.flush()
        os.dup2(original, 2)
        os.close(original)


def _load(name: str) -> Any:
    global frozen
    if name in sys.modules:
        return importlib.import_module(name)
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())  # TensorFlow's import uses `random`.
        if "KERAS_BACKEND" not in os.environ:  # Override the backend in keras.json.
            os.environ["KERAS_BACKEND"] = "tensorflow"
            stack.callback(os.environ.pop, "KERAS_BACKEND")
        if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3":
            stack.enter_context(silenced())
        if gc.isenabled():
            gc.disable()  # Collections take a third of the import time and find nothing.
            stack.callback(gc.enable)
        if freeze_imports:
            stack.callback(gc.freeze)
            frozen = True
        return importlib.import_module(name)


atexit.register(gc.unfreeze)  # Otherwise ALE's bindings report frozen objects as leaked.


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_") and attribute != "__version__":
            raise AttributeError(attribute)
        _load("tensorflow")
        value = getattr(_load(self._name), attribute)
        setattr(self, attribute, value)
        return value


tf: Any = _LazyModule("tensorflow")
keras: Any = _LazyModule("keras")
