"""Notices the usual ways in which learning goes wrong, and names each once, with its likely fix.

The checks only read state, between stretches of training, so they do not change a run's results.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import log
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.text import amount
from tfagents_lite.core.types import Array, Decision, Step
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import take, tree_map
from tfagents_lite.replay import samplers
from tfagents_lite.runners.group import RunnerGroup

CHECKS = 10  # Health checks per run. A symptom is reported if two checks in a row find it.
FEWEST_STEPS = 1_000  # The minimum number of steps between checks.
PROBES, FEWEST_PROBES = 128, 32  # Recent steps that the networks are tried on.
DEAD_SHARE = 0.9
FAR = 3.0  # How far Q values may lie outside the range of returns seen, in widths of that range.


class Health:
    """Runs a run's health checks, and remembers which warnings it has given."""

    def __init__(self, runners: RunnerGroup) -> None:
        self._runners, self._parts = runners, runners.parts
        algorithm, spaces = runners.algorithm, runners.parts.spaces
        self._watching = runners.parts.replicas.chief and algorithm.general_purpose
        self._watching &= algorithm.has_policy and not spaces.players
        self._recent: list[Step] = []
        self._state: dict[str, Any] = {
            "first_episodes": None,  # Their mean return and length.
            "rewards_vary": False,
            "suspected": [],
            "said": [],
        }

    def get_state(self) -> dict[str, Any]:
        return {"health": self._state}

    def set_state(self, state: Mapping[str, Any]) -> None:
        steps = self._runners.steps
        self._state |= {"since": steps, "checked": steps} | state.get("health", {})

    def note(self, row: Mapping[str, float]) -> None:
        """Records a logged point, and runs the checks if they are due."""
        if not self._watching:
            return
        state, steps, config = self._state, self._runners.steps, self._parts.config
        if "episode/return" in row:
            now = [row["episode/return"], row["episode/length"]]
            first = state["first_episodes"] = state["first_episodes"] or now
            same = np.isclose(now, first, rtol=1e-5, atol=0)
            # With discounting, the same reward sooner is a better one.
            state["rewards_vary"] |= not (same[0] and (same[1] or not now[0]))
        if not (self._parts.replay or self._parts.logged):
            self._runners.first.unroller.settle()
            step = take(self._runners.first.actor.current[0], slice(PROBES // 8))
            self._recent = [*self._recent, step][-PROBES // step.first.shape[0] :]
        due = state["checked"] + max(config.total_steps // CHECKS, FEWEST_STEPS)
        if steps < due or not self._runners.updates:
            return
        found = {"no_reward": self._no_reward(config), "q_values": self._q_values(row, config)}
        found["own"] = self._runners.algorithm._complaint()
        if (probes := self._probes()) is not None:
            blank = tf.zeros([probes.first.shape[0], self._runners.algorithm.state_size])
            decision = self._runners.algorithm.policy(probes, blank, None)
            found["bounds"] = self._bounds(decision, config)
            found["collapse"] = self._collapse(decision, row, config)
            found["dead_units"] = self._dead_units(probes, config)
        for name in state["suspected"]:
            self._say(name, found.get(name))
        state["checked"], state["suspected"] = steps, [name for name in found if found[name]]

    def note_final(self, final: Evaluation, best: float, best_step: int, kept: bool) -> None:
        """Warns if the final policy is far below the best. `kept` is whether the best was saved."""
        start = self._first_return
        if not self._watching or start is None or self._parts.spaces.seats:
            return
        if best > start and final.interval[1] < (start + best) / 2:
            where = "The export has the best weights." if kept else "A logdir would keep the best."
            self._say(
                "regressed",
                f"The final policy scores {amount(final.mean_return)}, and the one at step "
                f"{best_step:,} scored {amount(best)}. {where} For a steadier end, lower "
                "--learning_rate or use --anneal_learning_rate.",
            )

    def note_end(self) -> None:
        """Gives the agent's own warning, which a short run has had too few checks for."""
        if self._watching:
            self._say("own", self._runners.algorithm._complaint())

    @property
    def _first_return(self) -> float | None:
        return self._state["first_episodes"] and self._state["first_episodes"][0]

    def _say(self, name: str, message: str | None) -> None:
        if message and name not in self._state["said"]:
            self._state["said"] = [*self._state["said"], name]
            log.warning("At step %s: %s", f"{self._runners.steps:,}", message)

    def _probes(self) -> Step | None:
        """Returns steps to test the networks on, or None if there are too few distinct ones."""
        if replay := self._parts.replay or self._parts.logged:
            steps = replay.steps(samplers.uniform(replay, keys.key(0), PROBES, 1))
        else:
            steps = tree_map(lambda *xs: tf.concat(xs, 0), *self._recent)
        seen = [x.numpy() for x in steps.observation.values()]
        distinct = {b"".join(x.tobytes() for x in row) for row in zip(*seen, strict=True)}
        return (
            steps if len(distinct) >= FEWEST_PROBES // 2 and len(seen[0]) >= FEWEST_PROBES else None
        )

    def _no_reward(self, config: Config) -> str | None:
        state, actors = self._state, self._runners.actors
        if self._parts.logged:
            return None
        watched = self._runners.steps - state["since"]
        if state["rewards_vary"] or watched < config.total_steps * 0.4 or self._parts.spaces.seats:
            return None
        fix = (
            "Check the env's rewards, pay for progress towards the goal, or start some episodes "
            "near it."
        )
        if not self._first_return and not any(actor.largest_return for actor in actors):
            return f"No reward has been seen, so there is nothing to learn from. {fix}"
        # A goal that ends a run of penalties is often found late, and then learned quickly.
        if self._first_return and not config.init_from and watched >= config.total_steps * 0.75:
            return (
                f"Every episode has returned {amount(self._first_return)}, so no reward has told "
                f"one action from another. {fix}"
            )
        return None

    def _q_values(self, row: Mapping[str, float], config: Config) -> str | None:
        rewards = self._runners.algorithm.rewards
        low, high = map(float, rewards.return_range())
        q, reach = row.get("train/q", 0.0), FAR * (high - low)
        if not reach or low - reach <= q <= high + reach:
            return None
        q, low, high = (float(rewards.to_env(x)) for x in (q, low, high))
        fix = _fixes(
            config, "normalize_returns", "layer_norm", "double", lower="learning_rate or --gamma"
        )
        return (
            f"Q values average {q:.3g}, and all discounted returns so far lie between {low:.3g} "
            f"and {high:.3g}. {fix}"
        )

    def _bounds(self, decision: Decision, config: Config) -> str | None:
        actions = self._parts.spaces.actions
        if actions.kind != "Box" or not actions.bounded:
            return None
        action: Array = decision.action.numpy()
        stuck = int(((action.min(0) > 0.99) | (action.max(0) < -0.99)).sum())
        if 2 * stuck <= actions.width:
            return None
        which = f"{stuck} of the {actions.width} actions are" if stuck > 1 else "The action is"
        fix = _fixes(config, "normalize_observations", "normalize_returns", "layer_norm")
        return (
            f"{which} stuck at a bound, whatever is observed. {fix} If a bound is best, widen it."
        )

    def _collapse(self, decision: Decision, row: Mapping[str, float], config: Config) -> str | None:
        """Detects entropy collapse in about the first half of the run. A discrete policy must also
        choose the same action for every probe."""
        if config.baseline:  # Such a policy is meant to explore little.
            return None
        if "train/entropy" not in row or self._runners.steps > config.total_steps * 0.55:
            return None
        actions, action = self._parts.spaces.actions, decision.action.numpy()
        collapsed = row["train/entropy"] < (-3.0 * actions.box_width or 0.01)
        if not collapsed or (not actions.box_width and (action != action[0]).any()):
            return None
        fix = _fixes(config, "normalize_observations", "normalize_returns")
        more = "entropy_weight" if hasattr(config, "entropy_weight") else "target_entropy"
        return (
            f"The policy has collapsed early, and no longer explores: its entropy is "
            f"{row['train/entropy']:.2g}. {fix} A larger --{more} also helps."
        )

    def _dead_units(self, probes: Step, config: Config) -> str | None:
        from tfagents_lite.networks.network import Network

        for network in self._runners.policy_layers:
            if not isinstance(network, Network):
                continue
            features = network.hidden_units(probes)
            if (dead := np.mean(np.ptp(features.numpy(), 0) == 0)) > DEAD_SHARE:
                fix = _fixes(config, "normalize_observations", "layer_norm")
                return (
                    f"{dead:.0%} of the last hidden units of the {network.name} are dead: no "
                    f"observation changes them. {fix}"
                )
        return None


def _fixes(config: Config, *switches: str, lower: str = "learning_rate") -> str:
    """Returns advice to turn on whichever `switches` are off, or to lower option `lower`."""
    off = " and ".join(f"--{name}" for name in switches if not getattr(config, name, True))
    return f"Start again with {off}, or lower --{lower}." if off else f"Lower --{lower}."
