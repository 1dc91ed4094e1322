"""`lite/Maze-v0`: a 7x7 maze seen from above, rendered as in the TF1 UNREAL."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Tensor
from tfagents_lite.envs.compiled import CompiledEnv, Random

SIDE, CELL = 7, 12
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))  # Up, down, left, right.
LAYOUT = (
    "S..#...",
    "...#.#.",
    ".#.#.#.",
    ".#...#.",
    ".###.#.",
    "...###.",
    "...#G..",
)


class Maze(CompiledEnv):
    """Walls are drawn in channel 0 and the agent in channel 1. The goal is unseen and pays 1.

    Args:
        layout: Seven rows of seven cells: `#` or `+` a wall, `.` or `-` floor, `S` the start and
            `G` the goal. A list of rows, or one string.
        wall_penalty: What a move into a wall or off the edge costs. Its sign is ignored.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(
        self,
        layout: str | Sequence[str] = LAYOUT,
        wall_penalty: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(render_mode)
        cells = "".join("".join(layout).split()).replace("+", "#").replace("-", ".")
        square = isinstance(layout, str) or all(len(row) == SIDE for row in layout)
        marks = sorted(cell for cell in cells if cell not in "#.")
        if not square or len(cells) != SIDE**2 or marks != ["G", "S"]:
            raise UsageError(
                "A maze layout is 7 rows of 7 cells: '#' for a wall, '.' for floor, one S, one G."
            )
        self._start, self._goal = cells.index("S"), cells.index("G")
        self._walls = np.array([cell == "#" for cell in cells])
        self._next = np.array([[self._move(i, *move) for move in MOVES] for i in range(SIDE**2)])
        self._penalty = abs(float(wall_penalty))
        self.shortest_path = self._search()
        self.observation_space = gym.spaces.Box(0, 255, (SIDE * CELL, SIDE * CELL, 3), np.uint8)
        self.action_space = gym.spaces.Discrete(len(MOVES))

    def _move(self, cell: int, down: int, right: int) -> int:
        row, column = cell // SIDE + down, cell % SIDE + right
        inside = 0 <= row < SIDE and 0 <= column < SIDE
        return row * SIDE + column if inside and not self._walls[row * SIDE + column] else cell

    def _search(self) -> int:
        reached = np.array([self._start])
        for distance in range(SIDE**2):
            if self._goal in reached:
                return distance
            reached = np.unique(self._next[reached])
        raise UsageError("The maze layout has no path from S to G. Remove a wall.")

    def _picture(self, cell: int) -> Array:
        channels = [self._walls, np.arange(SIDE**2) == cell, np.zeros(SIDE**2)]
        grid = (255 * np.stack(channels, -1)).astype(np.uint8).reshape(SIDE, SIDE, 3)
        return grid.repeat(CELL, 0).repeat(CELL, 1)

    def initial(self, batch: int, random: Random) -> Tensor:
        return tf.fill([batch], tf.constant(self._start, tf.int64))

    def transition(self, state: Any, action: Tensor, random: Random) -> tuple[Any, Tensor, Tensor]:
        cell = tf.gather(self._next.ravel().astype(np.int64), state * len(MOVES) + action)
        arrived = cell == self._goal
        reward = tf.cast(arrived, tf.float32) - self._penalty * tf.cast(cell == state, tf.float32)
        return cell, reward, arrived

    def observe(self, state: Any) -> Tensor:
        return tf.gather(np.stack([self._picture(cell) for cell in range(SIDE**2)]), state)

    def draw(self, state: Any) -> Array:
        return self._picture(int(state))
