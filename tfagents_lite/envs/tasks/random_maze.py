"""`lite/RandomMaze-v0`: a new maze each episode, seen only near the agent, with apples and a goal.

It is the seek-and-find task of UNREAL's Labyrinth, from above.
"""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Tensor
from tfagents_lite.envs.compiled import CompiledEnv, Random
from tfagents_lite.envs.tasks.maze import CELL, MOVES, SIDE

FLOOR, WALL, APPLE, GOAL, AGENT = range(5)
COLOURS = np.array([(0, 0, 0), (255, 0, 0), (0, 0, 255), (255, 255, 255), (0, 255, 0)], np.uint8)
APPLE_REWARD, GOAL_REWARD = 1.0, 10.0
_SIGHT = SIDE // 2


class RandomMaze(CompiledEnv):
    """The agent sees the 7x7 cells around it. An apple gives a reward of 1 and disappears. The goal
    gives 10 and moves the agent to a random room of the same maze, so memory of the route helps.

    Args:
        rooms: The number of rooms per side. Between rooms are walls or doors, one cell thick.
        apples: The probability that a free cell has an apple.
        loops: The probability of an extra door in a wall, beyond those that connect the maze.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}  # noqa: RUF012

    def __init__(
        self,
        rooms: int = 5,
        apples: float = 0.15,
        loops: float = 0.15,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(render_mode)
        if rooms not in range(2, 51) or not (0 <= apples <= 1 and 0 <= loops <= 1):
            raise UsageError("A random maze takes 2 to 50 rooms, and apples and loops from 0 to 1.")
        self._rooms, self._apples, self._loops = int(rooms), apples, loops
        self._side = 2 * self._rooms - 1 + 2 * _SIGHT  # Thick outer walls keep the view inside.
        self.observation_space = gym.spaces.Box(0, 255, (SIDE * CELL, SIDE * CELL, 3), np.uint8)
        self.action_space = gym.spaces.Discrete(len(MOVES))

    def _cell(self, room: Any) -> Any:
        row, column = room // self._rooms, room % self._rooms
        return (2 * row + _SIGHT) * self._side + 2 * column + _SIGHT

    def _other_room(self, goal: Tensor, random: Random) -> Tensor:
        count = self._rooms**2
        return self._cell((goal + 1 + random.integers(goal.shape, count - 1)) % count)

    def _open_cells(self, batch: int, random: Random) -> Tensor:
        """Returns a [B, cells] mask of the cells that are not walls. Each room has a door towards
        one randomly chosen hub room, so all rooms are connected."""
        rooms, side = np.arange(self._rooms**2), self._side
        hub = random.integers([batch, 1], len(rooms))
        down = tf.sign(hub // self._rooms - rooms // self._rooms)
        right = tf.sign(hub % self._rooms - rooms % self._rooms)
        vertical = (right == 0) | ((down != 0) & (random.uniform(down.shape) < 0.5))
        doors = self._cell(rooms) + tf.where(vertical, down * side, right)
        needed = tf.reduce_any(doors[..., None] == np.arange(side**2), 1)
        is_room, between = np.zeros((2, side, side), bool)
        inner = slice(_SIGHT, -_SIGHT)
        parity = np.add.outer(*[np.arange(2 * self._rooms - 1) % 2] * 2)
        is_room[inner, inner], between[inner, inner] = parity == 0, parity == 1
        extra = (random.uniform(needed.shape) < self._loops) & between.ravel()
        return needed | extra | is_room.ravel()

    def initial(self, batch: int, random: Random) -> dict[str, Tensor]:
        free, cells = self._open_cells(batch, random), np.arange(self._side**2)
        goal = random.integers([batch], self._rooms**2)
        agent = self._other_room(goal, random)
        apple = (random.uniform(free.shape) < self._apples) & (agent[:, None] != cells)
        grid = tf.where(free, tf.where(apple, APPLE, FLOOR), WALL)
        grid = tf.where(self._cell(goal)[:, None] == cells, GOAL, grid)
        return {"grid": grid, "agent": agent, "goal": goal}

    def transition(self, state: Any, action: Tensor, random: Random) -> tuple[Any, Tensor, Tensor]:
        grid, strides = state["grid"], np.array(MOVES, np.int64) @ (self._side, 1)
        ahead = state["agent"] + tf.gather(strides, action)
        found = tf.gather(grid, ahead, batch_dims=1)
        agent = tf.where(found == WALL, state["agent"], ahead)
        agent = tf.where(found == GOAL, self._other_room(state["goal"], random), agent)
        # An apple in the cell that the goal sends the agent to disappears without a reward.
        grid = tf.where(agent[:, None] == np.arange(self._side**2), FLOOR, grid)
        reward = tf.where(found == GOAL, GOAL_REWARD, tf.where(found == APPLE, APPLE_REWARD, 0.0))
        return state | {"grid": grid, "agent": agent}, reward, tf.zeros_like(found, tf.bool)

    def observe(self, state: Any) -> Tensor:
        around = np.arange(-_SIGHT, _SIGHT + 1)
        offsets = np.add.outer(around * self._side, around)
        seen = tf.gather(state["grid"], state["agent"][:, None, None] + offsets, batch_dims=1)
        pixels = tf.gather(COLOURS, tf.where(offsets == 0, AGENT, seen))
        return tf.repeat(tf.repeat(pixels, CELL, 2), CELL, 1)

    def draw(self, state: Any) -> Array:
        """The whole maze, dimmed outside the view."""
        side, grid = self._side, state["grid"].copy()
        grid[state["agent"]] = AGENT
        distances = np.abs(np.indices((side, side)).T - divmod(state["agent"], side)).T.max(0)
        picture = COLOURS[grid.reshape(side, side)] // np.where(distances > _SIGHT, 3, 1)[..., None]
        inner = slice(_SIGHT - 1, 1 - _SIGHT)
        return picture[inner, inner].astype(np.uint8).repeat(CELL, 0).repeat(CELL, 1)
