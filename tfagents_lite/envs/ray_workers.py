"""Env workers on a Ray cluster, whose episodes go on when a worker or its node is lost.

The trainer keeps each worker's latest snapshot, and a journal of the calls since. A new worker
replays both.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.core import cluster, shipping
from tfagents_lite.core.children import Failure, Lost, Parcel
from tfagents_lite.core.errors import TrainingError, UsageError, log
from tfagents_lite.core.types import Array, Step
from tfagents_lite.envs import wire
from tfagents_lite.envs.group import EnvGroup
from tfagents_lite.envs.workers import CLOSING_SECONDS, EnvWorkers, GroupServer

CALLS_PER_SNAPSHOT = 100
# A worker reserves only this share of a core. So evaluation's workers, which never step while
# training's do, fit beside them, and a lost node's workers fit on the other nodes.
CORES_PER_WORKER = 0.05


class Snapshot(NamedTuple):
    group: tuple[Any, ...]
    latest: Step | None  # Each env's latest step, as the trainer saw it.
    cut: Array  # The envs whose next step is to end their episode.


class Call(NamedTuple):
    method: str
    args: tuple
    answer: Any


def _copy_rows(source: Step, target: Step, rows: Array) -> None:
    for name, x in source.observation.items():
        target.observation[name][rows] = x[rows]
    target.last[rows] = source.last[rows]


class ResumableServer:
    """A `GroupServer` that can take over from a lost one. It runs on the cluster."""

    _server: GroupServer | None = None

    def open(self, build: Parcel, indices: range, seed: int) -> None:
        self._server = server = GroupServer(build, indices, seed)
        self._answer, self._cut = server.answer, np.zeros(len(indices), bool)
        self._latest: Step | None = None
        self._made = False

    def take_over(self, snapshot: Snapshot | None, journal: list[Call]) -> Any:
        """Replays a lost worker's episodes. Returns whether they came out the same, and a snapshot.

        If they did not, each is truncated at its next step.
        """
        if failure := self._make_envs():
            return failure
        same = True
        if snapshot and snapshot.latest:
            wanted = wire.raw_step(snapshot.latest)
            self._latest, self._cut = wire.joined_step([wanted]), snapshot.cut
            reached = self._answer("restore", (snapshot.group,))
            seen = len(snapshot.latest.observation)
            same = type(reached) is tuple and reached[1][:seen] == wanted[1][:seen]
        for method, args, answer in journal:
            again = self._carry_out(method, args)
            if method in ("step", "reset", "replay"):
                same = same and again == answer
            self._note(method, args, answer)
        if not same and self._latest:
            self._answer("abandon", ())
            self._cut = ~self._latest.last
        return same, self._snapshot()

    def call(self, method: str, args: tuple, wants_snapshot: bool) -> tuple[Any, Snapshot | None]:
        if failure := self._make_envs():
            return failure, None
        self._note(method, args, answer := self._carry_out(method, args))
        return answer, self._snapshot() if wants_snapshot else None

    def _make_envs(self) -> Failure | None:
        if self._made or not isinstance(failure := self._answer("successes", ()), Failure):
            self._made = True
            return None
        advice = (
            f"The env could not be made on the Ray cluster ({failure.error}). {shipping.ADVICE}"
        )
        return Failure(TrainingError(advice), failure.cause)

    def _snapshot(self) -> Snapshot:
        return Snapshot(self._answer("snapshot", ()), self._latest, self._cut)

    def _carry_out(self, method: str, args: tuple) -> Any:
        """Calls the group. An env that is cut is not stepped, and repeats its observation as the
        last of its episode."""
        if method in ("reset", "replay", "abandon"):
            self._cut = np.zeros_like(self._cut)
        if method != "step" or not (self._latest and self._cut.any()):
            return self._answer(method, args)
        moving = np.ones_like(self._cut) if args[1] is None else args[1]
        cut, self._cut = self._cut & moving, self._cut & ~moving
        if isinstance(answer := self._answer("step", (args[0], moving & ~cut)), Failure):
            return answer
        _copy_rows(self._latest._replace(last=cut), step := wire.joined_step([answer]), cut)
        return wire.raw_step(step)

    def _note(self, method: str, args: tuple, answer: Any) -> None:
        """Keeps each env's latest step, which is an earlier one if it has not moved."""
        if method in ("step", "reset", "replay") and type(answer) is tuple:
            step, moved = wire.joined_step([answer]), args[1] if method == "step" else None
            if self._latest and moved is not None:
                _copy_rows(self._latest, step, ~moved)
            self._latest = step

    def close(self) -> None:
        if self._server:
            self._server.close()


class RayWorker:
    """The trainer's end of a `ResumableServer`, which answers as a worker process does."""

    def __init__(self, build: Parcel, indices: range, seed: int) -> None:
        self._opening, self._indices = (build, indices, seed), indices
        self.remote = cluster.Remote(ResumableServer, CORES_PER_WORKER)
        self.remote.send("open", *self._opening)
        self._snapshot: Snapshot | None = None
        self._journal: list[Call] = []
        self.cuts = 0  # How often its episodes have been cut short.

    def send(self, message: tuple[str, tuple]) -> None:
        method, args = message
        if method == "step" and args[1] is not None:  # The caller goes on to change its mask.
            args = args[0], args[1].copy()
        self._call = method, args, len(self._journal) >= CALLS_PER_SNAPSHOT
        self.remote.send("call", *self._call)

    def receive(self) -> Any:
        for losses in range(cluster.MOST_LOSSES + 1):
            with contextlib.suppress(Lost):
                if losses and (failure := self._replace()):
                    return failure
                answer, snapshot = self.remote.receive()
                self._journal.append(Call(*self._call[:2], answer))
                if snapshot:
                    self._snapshot, self._journal = snapshot, []
                return answer
        return Failure(
            TrainingError(
                f"The worker of env {self._indices[0]} died each time that Ray replaced it. Drop "
                "--ray and use --env_workers=0 to see why."
            )
        )

    def _replace(self) -> Failure | None:
        """Brings the new worker to the lost one's state, and sends it the unanswered call."""
        self.remote.send("open", *self._opening)
        self.remote.send("take_over", self._snapshot, self._journal)
        if isinstance(result := self.remote.receive(), Failure):
            return result
        (same, self._snapshot), self._journal = result, []
        self.cuts += not same
        outcome = "go on" if same else "could not be repeated, so they are cut short"
        log.warning("The worker of env %d was lost. Its episodes %s.", self._indices[0], outcome)
        self.remote.send("call", *self._call)
        return None


def _check_room(count: int) -> None:
    """Refuses more workers than could ever start. A cluster with no cores may yet grow."""
    most = int((cores := sum(cluster.cores_by_node())) / CORES_PER_WORKER / 2)
    if cores and count > most:
        raise UsageError(f"The Ray cluster has {cores} cores. Lower --env_workers to {most}.")


class RayEnvWorkers(EnvWorkers):
    """`EnvWorkers` whose processes are actors on the Ray cluster at `address`."""

    def __init__(
        self, build: Callable[[range], EnvGroup], size: int, count: int, seed: int, address: str
    ) -> None:
        with contextlib.ExitStack() as stack:
            stack.enter_context(cluster.joined(address, inner=True))
            _check_room(min(count, size))
            super().__init__(build, size, count, seed)
            stack.callback(cluster.close, [x.remote for x in self._children], CLOSING_SECONDS)
            self._closing = stack.pop_all()

    def _start(self, build: Parcel, indices: range, seed: int) -> RayWorker:
        return RayWorker(build, indices, seed)

    @property
    def cuts(self) -> int:
        """How often a worker's episodes have been cut short, as they could not be repeated."""
        return sum(worker.cuts for worker in self._children)

    def close(self) -> None:
        self._closing.close()
