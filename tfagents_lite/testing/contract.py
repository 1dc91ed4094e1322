"""The contract test: checks of the behaviour that every agent must have."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import default_rng

from tfagents_lite.agents.base import Agent
from tfagents_lite.api.evaluating import source_for_function
from tfagents_lite.api.exporting import load_policy
from tfagents_lite.api.recording import record
from tfagents_lite.api.runs import load
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.options import offered
from tfagents_lite.core.types import Array, Tensor, Unroll
from tfagents_lite.datasets.dataset import Dataset, read
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import expand_like, take
from tfagents_lite.runners.compiled import collect
from tfagents_lite.serving.signatures import ServingPolicy
from tfagents_lite.settings import registry
from tfagents_lite.testing.probe import Probe

# The usual epsilon of Adam would amplify the rounding errors in a gradient that is nearly 0.
SMALL = dict(
    preset="none", num_envs=2, unroll_length=6, hidden_sizes=(8,), lstm_size=4, eval_episodes=0,
    replay_capacity=200, warmup_steps=0, batch_size=8, optimizer_epsilon=1e-3, total_steps=1000,
)  # fmt: skip
Make = Callable[..., Agent]


def check_agent(agent: type[Agent], env: Any = None, **options: Any) -> None:
    """Trains a small agent for a few unrolls, and checks what every agent promises.

    - Its weights change, stay finite, and come out the same in compiled and in eager mode.
    - It learns nothing from the row that joins two episodes.
    - A second `fit` does not trace again, and one after `save` and `load` is bit-identical.
    - `predict`, `model`, a saved `model` and the export all agree.
    - `act` and `observe` learn what `fit` does.
    - With normalization on, it learns the same in any units. This is checked on the default env.

    An offline agent is given random episodes of the env, and has no `act` and `observe`.

    It does not check that the agent learns a task well.

    Args:
        agent: The class.
        env: An id, class or function. Default: a tiny env with the first of its `action_kinds`.
        **options: The agent's keywords. By default all sizes are small, and replay is used at once.

    Raises:
        AssertionError: A check failed. The message says which.

    Example:
        >>> tl.testing.check_agent(tl.agents.A2C, recurrent=True)
    """
    make, given = maker(agent, env, options)
    with tempfile.TemporaryDirectory() as folder:
        check_joining_rows(make)
        check_serving(check_resuming(make, given, Path(folder)), Path(folder))
        if "dataset" not in given:
            check_by_hand(make)
    if env is None and agent.general_purpose and agent.has_policy:
        check_units(make, agent.action_kinds[0])


def maker(agent: type[Agent], env: Any, options: Mapping[str, Any]) -> tuple[Make, dict[str, Any]]:
    """A function that makes small agents, and the keywords that it gives them."""
    known = {field.name for field in offered(registry.find(agent).Config)}
    given: dict[str, Any] = {name: value for name, value in SMALL.items() if name in known}
    if "env" in known:
        kind = {} if env else {"env_kwargs": {"kind": agent.action_kinds[0]}}
        given |= {"env": env or Probe, **kind}
    given |= {**options, "actors": 1} if "actors" in known else options  # Threads would race.
    if not registry.find(agent).Config.is_offline({}):
        return functools.partial(agent, **given), given

    def make(**changes: Any) -> Agent:
        own = given | changes
        own["dataset"] = changes.get("dataset") or _logs(own)
        return agent(**own)

    return make, given | {"dataset": _logs(given)}


def _logs(options: Mapping[str, Any]) -> Dataset:
    env, env_kwargs, generator = options["env"], options.get("env_kwargs"), default_rng(0)
    spaces = source_for_function(env, env_kwargs=env_kwargs, choose=options.get("choose"))[0].spaces

    def random(observation: Any, info: Any) -> Any:
        info = spaces.standard_info(info)
        masks = (field for field in spaces.fields if field.kind in ("mask", "presence"))
        mask = spaces.allowed({f.name: np.array([f.read(observation, info)]) for f in masks})
        return spaces.actions.for_env(spaces.actions.random(generator, 1, mask)[0])

    with tempfile.TemporaryDirectory() as folder:
        return read(record(random, Path(folder, "logs.npz"), env, env_kwargs=env_kwargs))


def _state(agent: Agent, prefix: str = "weights/") -> dict[str, Array]:
    return agent._trainer.runners.get_state(lambda name: name.startswith(prefix)).tensors


def _require(condition: Any, broken: str) -> None:
    if not condition:
        raise AssertionError(broken)


def _same(
    ours: Mapping[str, Any], theirs: Mapping[str, Any], broken: str, tolerance: float = 0
) -> None:
    _require(ours.keys() == theirs.keys(), f"{broken}: only one has {ours.keys() ^ theirs.keys()}")
    for name in ours:
        close = np.testing.assert_array_equal
        if tolerance:
            close = functools.partial(
                np.testing.assert_allclose, rtol=10 * tolerance, atol=tolerance
            )
        close(ours[name], theirs[name], err_msg=f"{broken}: {name} differs")


def _until_it_learns(agent: Agent) -> int:
    """Fits for at least two unrolls. Returns the steps that were asked for."""
    before, each = _state(agent), agent.config.num_envs * agent.config.unroll_length
    for calls in range(1, 21):
        agent.fit(each, verbose=0)
        learns = agent.updates or not agent._trainer.runners.parts.optimizers
        if (
            calls > 1
            and learns
            and any((before[name] != x).any() for name, x in _state(agent).items())
        ):
            return calls * each
    raise AssertionError("No weight changed in 20 unrolls")


def check_joining_rows(make: Make) -> None:
    def learned(poisoned: bool) -> dict[str, Array]:
        agent = make(eager=True)
        if agent._trainer.job.supply:
            return _learned_from_logs(make, agent, poisoned)
        actor = agent._trainer.runners.first.actor
        with contextlib.closing(agent._trainer.source.batch(agent.num_envs)) as env:
            actor.start(env.reset(0))
            # Updates the normalizers' statistics.
            actor.parts.update_around(collect(actor, env), lambda: None)
            actor.start(env.reset(0))
            unroll = collect(actor, env)

        def poison(x: Tensor, choices: bool = False) -> Tensor:
            junk = (
                1e3
                if x.dtype.is_floating and not choices
                else tf.cast(x == tf.zeros_like(x), x.dtype)
            )
            return tf.where(expand_like(unroll.valid, x), x, junk) if poisoned else x

        steps, mixed = unroll.steps, bool(agent.spaces.actions.parts)
        steps = steps._replace(
            reward=tf.concat([steps.reward[:1], poison(steps.reward[1:])], 0),
            action=tf.concat([steps.action[:1], poison(steps.action[1:], mixed)], 0),
        )
        # The value in that row is the last observation's, which a time limit bootstraps from.
        outputs = {k: x if k == "value" else poison(x) for k, x in unroll.outputs.items()}
        for seed in range(2):
            agent.learn(Unroll(steps, outputs, unroll.states), keys.key(seed))
        return _state(agent)

    broken = "It learns from the row between two episodes. Weigh rows by mean_weights(unroll.valid)"
    _same(learned(poisoned=True), learned(poisoned=False), broken, 1e-6)


def _learned_from_logs(make: Make, agent: Agent, poisoned: bool) -> dict[str, Array]:
    """Trains on logs, and returns the weights.

    If `poisoned`, the reward and action of each episode's first step are corrupted, since they
    belong to the row that joins two episodes.
    """
    data = agent._trainer.job.dataset_parts()[0]
    steps, first = data.stream, data.stream.first
    action = np.where(expand_like(first, steps.action), np.roll(steps.action, 2, 0), steps.action)
    spoilt = steps._replace(reward=np.where(first, np.float32(1e3), steps.reward), action=action)
    data = dataclasses.replace(data, stream=spoilt if poisoned else steps)
    (agent := make(eager=True, dataset=data, validation_split=0)).fit(4, verbose=0)
    return _state(agent)


def check_resuming(make: Make, options: Mapping[str, Any], folder: Path) -> Agent:
    agent, traces = make(), list[None]()

    def counted(*arguments: Any, learn: Any = agent.learn) -> None:
        traces.append(None)
        learn(*arguments)

    agent.learn = counted  # type: ignore[method-assign, assignment]
    steps = _until_it_learns(agent)
    _require(all(np.isfinite(x).all() for x in _state(agent).values()), "A weight is not finite")
    eager = make(eager=True)
    eager.fit(steps, verbose=0)
    broken = "It learns otherwise when compiled. Draw from key, and keep state in add_variable"
    _same(_state(agent), _state(eager), broken, 5e-5)

    agent.save(folder / "saved")
    again = {
        k: v for k, v in options.items() if k in ("network", "dataset") and not isinstance(v, str)
    }
    loaded = load(
        folder / "saved",
        options.get("env"),
        custom_objects={type(agent).__name__: type(agent)},
        **again,
    )
    for one in (agent, loaded):
        one.fit(steps, verbose=0)
    _require(len(traces) == 1, f"learn was traced {len(traces)} times. Make no variable in it")
    broken = "It trains differently after save and load. Make all state by the add_ methods"
    _same(_state(loaded, ""), _state(agent, ""), broken)
    return agent


def check_serving(agent: Agent, folder: Path) -> None:
    served, (step, _) = ServingPolicy(agent), agent._trainer.runners.first.actor.current
    inputs = dict(step.observation) | {"action": agent.spaces.actions.to_env(step.action)}
    inputs |= {"reward": step.reward, "state": tf.zeros([agent.num_envs, served.state_size])}
    inputs = {name: inputs[name] for name in served.signatures()["serving_default"][1]}
    if agent._trainer.job.supply:  # An offline agent has no current step.
        inputs |= take(agent._trainer.job.dataset_parts()[0].stream.observation, slice(1))
    expected, path = agent.model(inputs), agent.export(folder / "exports")
    signatures = tf.saved_model.load(str(path)).signatures
    _same(signatures["serving_default"](**inputs), expected, "The export is not the model", 1e-5)
    agent.model.save(folder / "policy.keras")
    custom_objects = {type(agent).__name__: type(agent), **agent._parts.functions}
    saved = keras.saving.load_model(folder / "policy.keras", custom_objects)
    _same(saved(inputs), expected, "The model changes when it is saved", 1e-5)
    if agent.has_policy:
        signatures["sample"](**inputs, seed=tf.constant([1, 2]))
        observation, info = agent._trainer.source.single().reset(seed=0)
        ours, theirs = (
            {"action": agent.spaces.actions.flat(policy(observation, 0.0, info))}
            for policy in (agent.predict, load_policy(path))
        )
        _same(ours, theirs, "predict is not the export", 1e-5)


def check_units(make: Make, kind: str) -> None:
    """Checks that rescaling observations and rewards leaves the learned weights the same.

    The factors are powers of two, which do not change rounding.
    """

    def learned(units: list[float]) -> dict[str, Array]:
        normalized = dict(normalize_observations=True, normalize_returns=True, clip_rewards=False)
        agent = make(env_kwargs={"kind": kind, "units": units}, eager=True, **normalized)
        _until_it_learns(agent)
        statistics = ("weights/inputs/", "weights/rewards/")
        return {name: x for name, x in _state(agent).items() if not name.startswith(statistics)}

    broken = "It depends on the env's units. Read steps through self.inputs and self.rewards"
    usual = learned([1] * 4)
    for units in ([2.0**-20, 1, 2.0**14, 2.0**-20], [2.0**14, 2.0**-10, 1, 2.0**18]):
        _same(learned(units), usual, broken, 1e-5)


def check_by_hand(make: Make) -> None:
    fitted, agent = (make(num_envs=1, eager=True) for _ in range(2))
    _until_it_learns(fitted)
    seed, episodes = fitted._trainer.runners.first.actor.seed, 0
    with contextlib.closing(agent._trainer.source.single()) as env:
        compiled = agent._trainer.source.compiled
        runners, ended = agent._trainer.runners, True
        while runners.steps < fitted.steps:
            if ended:
                observation, info = env.reset(seed=keys.derive_seed(seed, 0, episodes))
                episodes += 1
            action = agent.act(observation, info)
            if runners.steps < fitted.steps:
                observation, reward, terminated, truncated, info = env.step(action)
                agent.observe(observation, reward, terminated, truncated, info)
                ended = terminated or truncated
    _require(agent.updates == fitted.updates, "act and observe make other updates than fit")
    if not compiled:  # A batch of compiled envs draws other episodes than a single one.
        _same(_state(agent), _state(fitted), "act and observe learn otherwise than fit", 1e-6)
