"""The base class of all agents."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, SupportsFloat, overload

import gymnasium as gym

from tfagents_lite.core import process
from tfagents_lite.core.errors import Diverged, UsageError, log
from tfagents_lite.core.types import Location
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.estimates import Estimate, EstimateOptions
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.envs.instances import SpacePair
from tfagents_lite.estimation import estimating
from tfagents_lite.monitoring.progress import ProgressDisplay
from tfagents_lite.saving import checkpoint
from tfagents_lite.saving.folder import RunFolder, checked_path
from tfagents_lite.serving.loading import Predictor
from tfagents_lite.settings import keyword_help
from tfagents_lite.settings.resolving import resolve
from tfagents_lite.trainer import live
from tfagents_lite.trainer.by_hand import ByHand
from tfagents_lite.trainer.preparing import closing_lines, opening_lines

# None leaves these options unset.
_OPTIONAL = ("env", "eval_env", "network", "optimizer", "logdir", "baseline")


class Agent(Algorithm):
    """An algorithm with its networks, optimizers and replay, and the env that it trains on.

    A new algorithm subclasses this, and writes `build_policy`, `build_learner`, `policy` and
    `learn`. Its options go in its `Config`, and it has no `__init__`.

    Args:
        env: An id, a class or function that makes an env, an instance, or a `VectorEnv`. An
            instance is one env, and is never copied or closed.
        observation_space: With `action_space`, in place of an env, for `act` and `observe`.
        action_space: See `observation_space`.
        custom_objects: The classes of a Keras model that `logdir`'s run holds, by name.
        **options: The flags of the agent's command. `network` may also be a Keras model or a
            function, `optimizer` a Keras optimizer, and `learning_rate` a Keras schedule.

    Attributes:
        spaces: `spaces.actions` has `kind`, `sizes` and `width`; `spaces.mask(observation)` gives
            the allowed actions, or None.
        num_envs: B, the number of envs in an unroll.
        clock: The variables `steps` and `updates`, `progress()` and `annealed(start)`.
        rewards: `rewards.transitions(steps)` gives the rewards to learn from, and discounts.
        inputs: `inputs(observation)` gives what a torso reads, for a model from `add_model`.
        metrics: `metrics.add({"train/name": x})` logs a mean from compiled code.

    Example:
        >>> agent = tl.agents.PPO("CartPole-v1", clip=0.1, seed=1)
        >>> history = agent.fit(1000, verbose=0)
        >>> int(agent.predict([0.0, 0.0, 0.1, 0.0])) in (0, 1)
        True
    """

    def __init__(
        self,
        env: Any = None,
        *,
        observation_space: gym.Space | None = None,
        action_space: gym.Space | None = None,
        custom_objects: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if self.Config.is_offline({"dataset": options.get("dataset") is not None}):
            spaces = {"observation_space": observation_space, "action_space": action_space}
            options |= {name: space for name, space in spaces.items() if space is not None}
        elif observation_space is not None or action_space is not None:
            if env is not None:
                raise UsageError("Give an env or its two spaces, not both.")
            env = SpacePair(observation_space, action_space)  # type: ignore[arg-type]
        self._open(env, options | {"custom_objects": custom_objects})

    def _open(self, env: Any, options: Mapping[str, Any], origin: RunFolder | None = None) -> None:
        keywords = {
            k: v for k, v in {**options, "env": env}.items() if v is not None or k not in _OPTIONAL
        }
        self._trainer = live.open_trainer(self, resolve(type(self), keywords, origin), origin)
        self._by_hand, self._predictors = ByHand(self._trainer), dict[str, Predictor]()
        self._trainable, self._introduced = live.trainable_flags(self._trainer), False

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls):
            raise UsageError(
                f"{cls.__name__} must not have an __init__, which loading and exports would skip. "
                "Declare options in its Config, and build in build_policy and build_learner."
            )
        decorated = "__dataclass_fields__" in vars(cls.Config)
        if not (issubclass(cls.Config, Algorithm.Config) and decorated):
            raise UsageError(
                f"{cls.__name__}.Config must extend an agent's, under @tfagents_lite.options."
            )
        cls.__signature__ = keyword_help.signature(Agent.__init__, cls.Config)  # type: ignore[attr-defined]
        own = inspect.cleandoc(cls.__doc__ or cls.__name__)
        cls.__doc__ = f"{own}\n\n{keyword_help.keyword_docs(cls.Config)}"

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise UsageError(
            "An agent holds compiled programs and live envs, and cannot be copied or pickled. Use "
            "tfagents_lite.load(agent.save(folder))."
        )

    def _final_metrics(self, job: Any) -> dict[str, float]:
        if not (job.config.offline and job.config.estimate):
            return {}
        updates = min(max(job.config.total_steps, 1_000), EstimateOptions.updates)
        if (found := estimating.of_live(job, self, {"updates": updates})).unsupported:
            log.warning("%s", found)
        return found.metrics()

    def __repr__(self) -> str:
        if "_trainer" not in vars(self):
            return super().__repr__()
        config = dataclasses.replace(self.config, **self._trainer.runners.parts.resolved)
        return keyword_help.describe(
            type(self).__name__, config, self.spaces, self.steps, self.updates
        )

    @property
    def steps(self) -> int:
        """Steps so far, over all envs. Compiled code reads `clock.steps`."""
        return self._trainer.runners.steps + self._trainer.runners.pending_steps

    @property
    def updates(self) -> int:
        """Gradient steps so far. Compiled code reads `clock.updates`."""
        return self._trainer.runners.updates

    @functools.cached_property
    def model(self) -> Any:
        """The live policy as a `keras.Model`, from a batch of raw observations to a dict of the
        export's outputs. It saves as `.keras`, which loads after `import tfagents_lite`."""
        from tfagents_lite.trainer.keras_model import PolicyModel

        return PolicyModel.live(self._trainer.runners)

    def fit(
        self,
        steps: int | None = None,
        *,
        callbacks: Sequence[Any] = (),
        verbose: int = 1,
        **options: Any,
    ) -> Any:
        """Trains for `steps` more steps, rounded up to whole unrolls.

        Schedules run to `total_steps` if the agent was given that, or to the end of this call if
        that is later. With a `logdir`, the call writes an ordinary run folder, and ends with a
        checkpoint and an export.

        Args:
            steps: Default: until `total_steps`.
            callbacks: Keras callbacks. An epoch is one logged point.
            verbose: 0 shows no progress.
            **options: `eval_env`, `eval_env_kwargs`, `eval_episodes`, `eval_every`, `log_every`,
                `checkpoint_every` and `stop_at_return` for this call; and `logdir`, if the agent
                has none yet.

        Returns:
            A Keras `History`, keyed as `metrics.jsonl` is, with NaN where nothing was measured.

        Example:
            >>> history = agent.fit(1000, eval_env="CartPole-v1", eval_episodes=2, verbose=0)
            >>> history.history["step"][-1] == agent.steps
            True
        """
        from tfagents_lite.trainer.keras_callbacks import KerasCallbacks

        trainer, display = self._trainer, ProgressDisplay()
        live.check_can_train(trainer, self._trainable, "fit()")
        keras_callbacks = KerasCallbacks(callbacks or (), self, trainer, verbose)
        given = keras_callbacks.options | {k: x for k, x in options.items() if x is not None}
        folder = live.new_folder(trainer, given.pop("logdir", ""))
        monitored = keras_callbacks.monitors_evaluation
        until = trainer.plan.next_fit(steps, given, trainer.source, monitored)
        if folder:
            trainer.attach_folder(folder)
        if verbose and not self._introduced:
            self._introduced = True
            print(opening_lines(trainer.job, trainer.source), flush=True)
        try:
            trainer.fit(until, [keras_callbacks, display] if verbose else [keras_callbacks])
        except Diverged:
            if not keras_callbacks.stops_on_nan():
                raise
        finally:
            display.close()
            if self.config.single_instance:
                trainer.close()
        if verbose and self.config.is_reviewed:
            print(closing_lines(self.config, live.verdict(trainer)))
        return keras_callbacks.history

    @overload
    def evaluate(self, *, dataset: Any, **options: Any) -> Estimate: ...

    @overload
    def evaluate(self, env: Any = None, **options: Any) -> Evaluation: ...

    def evaluate(self, env: Any = None, **options: Any) -> Any:
        """Plays whole episodes with the live policy, or estimates its return from logs.

        Args:
            env: Default: the agent's own.
            **options: `episodes` (100), `seed`, `explore`, `env_kwargs`, `max_episode_steps`,
                `gif`, `window`, `cost_limit`, `baseline` and `opponent`, as for the `evaluate`
                command. The last two may also be a function or an agent. With `dataset`, or for an
                offline agent that has no env: `columns`, `gamma`, `updates`, `seed` and `explore`.

        Returns:
            The episodes' returns and lengths, with their means; or from logs, an `Estimate`.

        Example:
            >>> len(agent.evaluate(episodes=3).returns)
            3
        """
        live.check_has_policy(self._trainer)
        job, algorithm = self._trainer.job, self._trainer.runners.algorithm
        if estimating.wanted(env, options, job.config.env):
            return estimating.of_live(job, algorithm, options)
        return live.play(self._trainer, env, options)

    def predict(
        self,
        observation: Any,
        reward: Any = 0.0,
        info: Mapping[str, Any] | None = None,
        *,
        player: str = "",
    ) -> Any:
        """Chooses the greedy action, and learns nothing.

        Args:
            observation: One observation as the env gives it, or a batch of them.
            reward: The previous reward, which a recurrent policy reads.
            info: The env's info dict, if it holds the action mask.
            player: In a game, the name of the player who is to act.

        Returns:
            The action in the env's units, or a batch of actions.

        Example:
            >>> agent.predict(np.zeros([5, 4])).shape
            (5,)
        """
        return self._predictor(player)(observation, reward, info)

    def policy_distribution(
        self, observation: Any, reward: Any = 0.0, info: Mapping[str, Any] | None = None
    ) -> Any:
        """Gives the policy at an observation as a distribution of TensorFlow Probability.

        It needs the `tfp` extra. A Box is in the env's units, before any clipping to its bounds,
        and choices count from 0. An action with several parts has a joint distribution over them.
        An agent that learns no distribution, such as DQN, gives its greedy action with certainty.

        Args:
            observation: As for `predict`, whose recurrent state is used and left as it is.
            reward: As for `predict`.
            info: As for `predict`.

        Returns:
            A distribution with one batch axis, whose size is 1 for a single observation.

        Example:
            >>> agent.policy_distribution([0.0, 0.0, 0.1, 0.0]).probs_parameter().shape.as_list()
            [1, 2]
        """
        inputs, _ = self._predictor("").inputs(observation, reward, info)
        return live.policy_distribution(self._trainer, inputs)

    def _predictor(self, player: str) -> Predictor:
        live.check_has_policy(self._trainer)
        if player not in self._predictors:
            self._predictors[player] = live.predictor(self._trainer, player)
        return self._predictors[player]

    def reset(self) -> None:
        """Starts a new episode: for a recurrent policy in `predict`, and for `act`.

        Example:
            >>> agent.reset()
        """
        for predictor in self._predictors.values():
            predictor.reset()
        self._by_hand.runner.cut_episode()

    def act(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """Chooses an exploring action, for a simulator that calls the agent.

        `observe` must follow. The `act` after an episode's end starts the next episode.

        Args:
            observation: The first of an episode, or the one that `observe` was just given.
            info: The env's info dict, if it holds the action mask.

        Returns:
            The action in the env's units.

        Example:
            >>> env = gym.make("CartPole-v1")
            >>> seen, actions = env.observation_space, env.action_space
            >>> learner = tl.agents.DQN(observation_space=seen, action_space=actions)
            >>> action = learner.act(env.reset()[0])
            >>> learner.observe(*env.step(action))
        """
        if not self._by_hand.runner.engaged:
            live.check_can_train(self._trainer, self._trainable, "act()")
            self._by_hand.start(observation, info)
        return self._by_hand.call(self._by_hand.runner.act, observation, info)

    def observe(
        self,
        observation: Any,
        reward: SupportsFloat,
        terminated: bool,
        truncated: bool = False,
        info: Mapping[str, Any] | None = None,
    ) -> None:
        """Records the result of the last `act`, and learns whenever an unroll is complete.

        Args:
            observation: The next observation, which is needed at an episode's end too.
            reward: The reward, in the env's units.
            terminated: Whether the episode has ended, with nothing more to gain.
            truncated: Whether the episode was only cut short, as by a time limit.
            info: The env's info dict, whose numeric entries are logged.

        Example:
            See `act`.
        """
        arrival = observation, reward, terminated, truncated, info
        self._by_hand.call(self._by_hand.runner.observe, *arrival)

    def export(self, folder: Location, *, litert: bool = False, onnx: bool = False) -> Path:
        """Writes the live policy as a SavedModel, in the layout that TensorFlow Serving reads.

        Args:
            folder: The parent folder, in which a new numbered folder is made.
            litert: Whether to write `policy.tflite` too.
            onnx: Whether to write `policy.onnx` too.

        Returns:
            The SavedModel's folder.

        Example:
            >>> agent.export("serving").as_posix()
            'serving/1'
        """
        process.refuse_fork()
        saved = checkpoint.Contents({"step": self.steps}, self._trainer.runners.policy_weights())
        return self._trainer.job.export(saved, checked_path(folder, "output"), litert, onnx)

    def save(self, folder: Location) -> Path:
        """Writes the whole state as a run folder, which `tfagents_lite.load` opens.

        Args:
            folder: A new folder, the agent's `logdir`, or an earlier `save`, which is replaced.

        Returns:
            The folder.

        Example:
            >>> tl.load(agent.save("saved")).steps == agent.steps
            True
        """
        process.refuse_fork()
        self._trainer.save_run(run := RunFolder(folder))
        return run.path

    def close(self) -> None:
        """Closes the agent's envs and files, as deleting it would. The agent stays usable.

        Example:
            >>> agent.close()
        """
        self._trainer.close()
