"""The user's own functions for the dynamics, the reward and the costs of an imagined step."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.spaces import Spaces, nested
from tfagents_lite.core.types import Tensor
from tfagents_lite.planning.flat import FlatObservations

DYNAMICS, REWARD, COST = "dynamics_function", "reward_function", "cost_function"


class KnownFunctions:
    """Calls the user's functions, which work in the env's units, on flat vectors [N, ...].

    Args:
        functions: Those that the user gave, by option name.
        costs: The names of the limited costs.
    """

    def __init__(
        self,
        functions: Mapping[str, Callable[..., Any]],
        flat: FlatObservations,
        spaces: Spaces,
        costs: Sequence[str],
    ) -> None:
        self._functions, self._flat, self._actions = functions, flat, spaces.actions
        self._costs = costs
        labels = [*(field.labels for field in flat.fields), spaces.actions.labels]
        texts = [own[0] for own in labels if own and isinstance(own[0], str)]
        if functions and texts:
            raise UsageError(
                f"--{min(functions)} cannot be given text such as {texts[0]!r}. Save "
                "that column as numbers."
            )
        if COST in functions and not costs:
            raise UsageError("--cost_function has no effect without a --cost_limit.")

    def __contains__(self, option: str) -> bool:
        return option in self._functions

    def _call(self, option: str, read: Callable[[Any], Any], *arguments: Tensor) -> Any:
        """Calls a function with an observation, an action and perhaps the next observation."""
        actions, (now, action, *later) = self._actions, arguments
        action = actions.to_env(tf.argmax(action, -1) if actions.sizes else action)
        action, fields = _labelled(action, actions.labels), self._flat.fields
        seen = (self._flat.restored(x) for x in (now, *later))
        now, *later = (
            nested({f.path: _labelled(x[f.name], f.labels) for f in fields}) for x in seen
        )
        try:
            return read(self._functions[option](now, action, *later))
        except (
            TypeError,
            ValueError,
            LookupError,
            NotImplementedError,
            tf.errors.OpError,
        ) as error:
            raise UsageError(
                f"--{option} failed. It gets a batch of tensors, and must give a result for each "
                f"row, by TensorFlow's or Keras's ops and without if. The cause: {error!s:.300}"
            ) from error

    def following(self, now: Tensor, action: Tensor) -> Tensor:
        """Returns the next flat observations. An entry that the function leaves out stays."""

        def read(given: Any) -> Tensor:
            seen = self._flat.restored(now)
            keys = {field.path[0] for field in self._flat.fields if field.path}
            if isinstance(given, Mapping) and (unknown := given.keys() - keys):
                raise KeyError(f"the observation has no entry {unknown.pop()!r}")
            for field in self._flat.fields:
                if (value := _entry(given, field.path)) is not None:
                    if field.labels:
                        value = tf.cast(value, tf.int64)[..., None] == np.array(field.labels)
                        value = tf.argmax(tf.cast(value, tf.int32), -1)
                    value = tf.reshape(value, tf.shape(seen[field.name]))
                    seen[field.name] = tf.cast(value, seen[field.name].dtype)
            return self._flat(seen)

        return self._call(DYNAMICS, read, now, action)

    def reward(self, now: Tensor, action: Tensor, following: Tensor) -> Tensor:
        """Returns rewards [N]."""
        return self._call(REWARD, lambda given: _by_row(given, now), now, action, following)

    def costs(self, now: Tensor, action: Tensor, following: Tensor) -> Tensor:
        """Returns costs [N, K]. For several costs, the function gives a dict by their names."""

        def read(given: Any) -> Tensor:
            if not isinstance(given, Mapping) and len(self._costs) > 1:
                raise TypeError(f"it must give a dict with {', '.join(self._costs)}")
            each = [given[name] for name in self._costs] if isinstance(given, Mapping) else [given]
            return tf.stack([_by_row(x, now) for x in each], -1)

        return self._call(COST, read, now, action, following)


def _labelled(indices: Tensor, labels: Sequence[int]) -> Tensor:
    """Returns the codes that logs have for a category or an action, if they have their own."""
    return tf.gather(tf.constant(labels, tf.int64), indices) if labels else indices


def _entry(nest: Any, path: Sequence[Any]) -> Any:
    for key in path:
        if isinstance(key, str) and not isinstance(nest, Mapping):
            raise TypeError("it must give a dict, as the observation is one")
        if (nest := nest.get(key) if isinstance(key, str) else nest[key]) is None:
            break
    return nest


def _by_row(given: Any, rows: Tensor) -> Tensor:
    given = tf.cast(given, tf.float32)
    if list(given.shape[1:]) not in ([], [1]) or not given.shape.rank:
        raise ValueError(f"it gave the shape {given.shape}, and not [batch]")
    return tf.reshape(given, tf.shape(rows)[:1])
