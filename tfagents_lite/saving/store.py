"""Every variable that a checkpoint holds, by its name there."""

from __future__ import annotations

from collections.abc import Mapping

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.types import Variable


class VariableStore:
    """Holds variables by checkpoint name.

    `weights/...` and `optimizer/...` are the same for every worker and actor. `local/...` and
    `replay/...` belong to one actor.
    """

    def __init__(self, variables: dict[str, Variable] | None = None, player: str = "") -> None:
        self.variables, self._player = {} if variables is None else variables, player

    def for_player(self, player: str) -> VariableStore:
        """A view that records here, with `player` in each name."""
        return VariableStore(self.variables, player)

    def _full(self, name: str) -> str:
        kind, _, rest = name.partition("/")
        return f"{kind}/{self._player}/{rest}" if self._player else name

    def has(self, name: str) -> bool:
        return self._full(name) in self.variables

    def add(self, prefix: str, variables: Mapping[str, Variable]) -> None:
        named = {self._full(f"{prefix}/{name}"): variable for name, variable in variables.items()}
        if taken := sorted(named.keys() & self.variables.keys()):
            raise UsageError(f"The agent already has {taken[0]}. Give each part its own name.")
        self.variables |= named

    @property
    def weights(self) -> dict[str, Variable]:
        return {name: v for name, v in self.variables.items() if name.startswith("weights/")}
