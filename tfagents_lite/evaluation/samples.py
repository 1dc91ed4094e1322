"""What a report shows of a policy: one episode over time, and the inputs that it depends on."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.spaces import Field, Spaces
from tfagents_lite.core.types import Array
from tfagents_lite.envs.infos import flattened
from tfagents_lite.serving.signatures import ServingPolicy

LONGEST_EPISODE = 2_000  # The steps of an episode that are kept.
MOST_LINES = 8  # The most series of each kind: actions, entries of `info`, and observations.
MOST_OBSERVATIONS, MOST_BYTES = 4_096, 2**26  # The bounds on the observations that are kept.
PROBES = 512  # The observations on which the policy's dependence is measured.
# A larger entry of a Dict is shuffled as a whole, and so is a larger lone array.
MOST_NUMBERS_APART, MOST_NUMBERS_APART_IF_ALONE = 12, 128


def _label(field: Field) -> str:
    return "/".join(map(str, field.path)) or field.name


def _numbered(name: str, values: Array) -> dict[str, float]:
    flat = np.ravel(values).astype(float).tolist()
    return {f"{name}[{i}]" if len(flat) > 1 else name: x for i, x in enumerate(flat[:MOST_LINES])}


class Sample:
    """Keeps the first env's episode, and some observations of every env, from one evaluation."""

    def __init__(self, spaces: Spaces) -> None:
        self._spaces = spaces
        self.clear()

    def clear(self) -> None:
        self._rows, self._seen = list[Any](), list[dict[str, Array]]()
        self._room = min(MOST_OBSERVATIONS, max(MOST_BYTES // self._spaces.observation_bytes, 2))

    def add(
        self,
        seen: Mapping[str, Array],
        action: Array,
        reward: Array,
        infos: Sequence[Mapping[str, Any]],
        playing: Array,
    ) -> None:
        """Adds the observations [B] that were acted on, and what followed."""
        if self._room > 0:
            self._seen.append({name: np.asarray(x)[playing] for name, x in seen.items()})
            self._room -= int(playing.sum())
        if not playing[0] or len(self._rows) >= LONGEST_EPISODE:
            return
        actions, observed = self._spaces.actions, dict[str, float]()
        for field in self._spaces.fields:
            small = math.prod(field.shape) <= MOST_LINES and not field.rows
            if field.kind in ("vector", "category") and small:
                observed |= _numbered(_label(field), np.asarray(seen[field.name])[0])
        own = np.asarray(action)[0]
        entries = actions.by_entry(own) if actions.parts else {"action": own}
        chosen = {
            k: x for name, entry in entries.items() for k, x in _numbered(name, entry).items()
        }
        self._rows.append((chosen, flattened(infos[0]) if infos else {}, observed, reward[0]))

    def episode(self) -> dict[str, dict[str, list[float]]]:
        """Returns the episode's series by kind and name, apart from those that miss a step."""
        if not self._rows:
            return {}
        *columns, rewards = zip(*self._rows, strict=True)
        found = {"reward": {"reward": list(map(float, rewards))}}
        for kind, rows in zip(("action", "info", "observation"), columns, strict=True):
            whole = [k for k in rows[0] if all(math.isfinite(row.get(k, math.nan)) for row in rows)]
            found[kind] = {name: [row[name] for row in rows] for name in whole[:MOST_LINES]}
        return found

    def dependence(self, policy: ServingPolicy) -> dict[str, float]:
        """Returns, for each input, how much the action changes when that input is shuffled among
        the observations, as a share of the change when all the inputs are."""
        if not self._seen:
            return {}
        random, fields = np.random.default_rng(0), self._spaces.fields
        seen = {f.name: np.concatenate([row[f.name] for row in self._seen]) for f in fields}
        rows = random.permutation(len(seen[fields[0].name]))[:PROBES]
        seen, count = {name: x[rows] for name, x in seen.items()}, len(rows)
        others = {name: np.roll(x, 1, 0) for name, x in seen.items()}
        for field in fields:  # A set's features are shuffled among the real rows.
            if field.rows and field.rows.present:
                real, others[field.name] = seen[field.rows.present] > 0, seen[field.name].copy()
                others[field.name][real] = random.permutation(seen[field.name][real])
        if policy.state_size:  # A recurrent policy is asked as if each step began an episode.
            seen["reward"] = np.zeros(count, np.float32)
            seen["state"] = np.zeros((count, policy.state_size), np.float32)

        def actions(changes: Mapping[str, Array]) -> Array:
            outputs = policy(**{name: tf.constant(x) for name, x in {**seen, **changes}.items()})
            space = self._spaces.actions
            return space.encode(space.from_env(space.from_outputs(outputs))).numpy()

        usual, read = (
            actions({}),
            [f for f in fields if f.kind not in ("mask", "presence", "links")],
        )
        whole = np.abs(actions({f.name: others[f.name] for f in read}) - usual).mean()
        shares = {
            name: float(np.abs(actions(changes) - usual).mean() / whole) if whole else 0.0
            for name, changes in _shuffles(read, seen, others)
        }
        return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _shuffles(
    fields: Sequence[Field], seen: Mapping[str, Array], others: Mapping[str, Array]
) -> Iterator[tuple[str, dict[str, Array]]]:
    """Yields each input's name, and its field with that input taken from other observations."""
    most = MOST_NUMBERS_APART if len(fields) > 1 else MOST_NUMBERS_APART_IF_ALONE
    for field in fields:
        size = math.prod(field.row.shape)
        if field.kind in ("image", "grid") or not 1 < size <= most:
            yield _label(field), {field.name: others[field.name]}
            continue
        for i in range(size):
            taken = (np.arange(size) == i).reshape(field.row.shape)
            mixed = np.where(taken, others[field.name], seen[field.name])
            yield f"{_label(field)}[{i}]", {field.name: mixed}
