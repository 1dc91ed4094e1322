"""Refuses sizes that this machine cannot hold, before anything is allocated.

Each figure is a low estimate, so that nothing which would have run is refused.
"""

from __future__ import annotations

import itertools
import math

from tfagents_lite.core.config import Config, ReplayConfig
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.hardware import available_memory
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.distribute.strategies import needs_launcher

_COPIES = 4  # Floats per weight: its value, its gradient and the optimizer's two moments.
_PROCESS = 3e8  # Bytes per process, with TensorFlow loaded.


def check_memory(config: Config, spaces: Spaces) -> None:
    numbers = sum(math.prod(field.shape) for field in spaces.fields)
    dense = () if config.network else config.hidden_sizes or ()
    widths, units = (numbers if spaces.kind == "vector" else 1, *dense), config.lstm_units
    unroll = config.num_envs * (config.unroll_length + 1)
    own = vars(config)
    batch = config.usual_batch_size if isinstance(config, ReplayConfig) else 1
    length = (units and own.get("sequence_length")) or 1
    atoms = own.get("atoms", 0) + own.get("quantiles", 0)
    weights = sum(map(math.prod, itertools.pairwise(widths)))
    floats = {
        ("An unroll", "--num_envs or --unroll_length"): unroll * numbers,
        ("The network", "--hidden_sizes"): _COPIES * weights,
        ("The LSTM", "--lstm_size"): _COPIES * 4 * units**2,
        ("A batch", "--batch_size"): batch * length * (numbers + 2 * sum(dense) + 4 * units),
        ("A batch's distributions", "--batch_size, or the atoms or quantiles"): batch * atoms**2,
        ("Shuffling an unroll", "--epochs"): own.get("epochs", 0) * unroll,
    }
    needs = {what: 4.0 * count for what, count in floats.items()}
    if needs_launcher(config):
        needs["The workers", "--num_workers"] = _PROCESS * (config.num_workers or 0)
    for (what, flags), size in needs.items():
        if size > available_memory():
            raise UsageError(
                f"{what} would take {size / 1e9:,.0f} GB, and this machine has "
                f"{available_memory() / 1e9:,.0f} GB. Lower {flags}."
            )
