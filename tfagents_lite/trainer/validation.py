"""Evaluates a policy while it trains, and chooses the weights that are served.

The rule is this. Every evaluation of a run plays the same episodes, and the weights that score
highest on them are served. With a limit on cost, those are the highest that keep it, or if
none does, the nearest to it. Evaluations act greedily. A greedy policy can walk in a circle, so the
last weights may also be played with sampled actions, and are served so if that scores higher.

A score that was measured in an earlier call or process is measured again before it is compared.
Once training has gone on without evaluation, the latest weights are served. `RunFolder.weights`
reads the outcome for everything that opens a run.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import Aborted
from tfagents_lite.core.types import Array
from tfagents_lite.distribute.strategies import chiefs_number
from tfagents_lite.engine.evaluation import Evaluation, confidence_interval
from tfagents_lite.engine.job import Job
from tfagents_lite.envs.instances import fingerprint
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.evaluation import opponents
from tfagents_lite.evaluation.evaluator import Evaluator, Stop
from tfagents_lite.evaluation.review import Review
from tfagents_lite.evaluation.samples import Sample
from tfagents_lite.ops.keys import derive_seed
from tfagents_lite.runners.group import RunnerGroup
from tfagents_lite.saving import checkpoint
from tfagents_lite.serving.signatures import ServingPolicy
from tfagents_lite.trainer.evaluation_budget import SHARE, can_afford
from tfagents_lite.trainer.plan import is_due
from tfagents_lite.trainer.recorder import Recorder
from tfagents_lite.trainer.saver import Best

ANIMATION_FRAMES = 150
# Seed indices for the episodes that select the best weights, and for those that then score them.
_CHOOSING, _REPORTING = 2**40, 2**40 + 1
# Those for the further rounds that may settle whether sampled actions beat greedy ones.
_COMPARING = range(2**40 + 2, 2**40 + 12)


def holds_out(config: Config) -> bool:
    """Whether a run is evaluated on another env than it trains on, or with other arguments."""
    return bool(config.eval_env) or config.eval_env_kwargs is not None


def _scores_are_comparable(job: Job) -> bool:
    """Whether evaluation scores can rank a run's weights.

    In a simultaneous-move game they cannot: the other players change too, and one's loss may be
    another's gain. Against a random opponent nearly every policy wins, and the rest is luck.
    """
    saturates = job.spaces.seats and job.config.opponent == opponents.RANDOM
    return not (job.spaces.players or saturates)


def _score_to_rival(greedy: Evaluation) -> float:
    """Returns the score above which sampled actions are worth comparing with greedy ones.

    A policy that sometimes walks in a circle has several episodes that end at the same time limit,
    and its mean over a few episodes is then mostly luck.
    """
    longest = greedy.lengths.count(max(greedy.lengths))
    return greedy.interval[0] if 1 < longest < len(greedy.lengths) else greedy.mean_return


class Validation:
    """Decides when a run is evaluated, plays the episodes on the chief, and keeps the best weights.

    Attributes:
        source: The source of the evaluation envs. None turns evaluation off.
        evaluated_step: The step of the latest evaluation.
        frames: The start of the latest episode that was watched.
    """

    def __init__(self, runners: RunnerGroup) -> None:
        self._runners, self._job, self._replicas = runners, runners.job, runners.parts.replicas
        self.evaluated_step = self._skipped_step = -1
        self.source: EnvSource | None = None
        self.evaluator: Evaluator | None = None
        self.best: Best | None = None
        self.latest: Evaluation | None = None
        self._baseline_results: dict[int, tuple[Evaluation, Sample]] = {}  # By seed.
        self._samples: dict[str, Sample] = {}  # Of the policy and the baseline, as last played.
        self.frames = list[Array]()
        self._test: Any = None  # The `_current_test` that `best` was measured on, if known.
        self._reported: tuple[int, Review] | None = None  # A step, and its weights' fresh result.
        self._state: dict[str, Any] = {
            "serves": "latest",  # Or "best".
            "count": 0,  # The number of evaluations.
            "steps": 0,  # The env steps that those evaluations took.
            # Steps spent on rescoring. The budget leaves them out, or a resumed run would differ.
            "other_steps": 0,
            "longest": 0.0,  # The largest mean episode length so far.
        }

    def get_state(self) -> dict[str, Any]:
        steps = {"evaluated": self.evaluated_step, "passed_over": self._skipped_step}
        return steps | {"evaluation": self._state}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._state |= state.get("evaluation", {})
        self.evaluated_step = int(chiefs_number(self._replicas, state.get("evaluated", -1)))
        self._skipped_step = int(chiefs_number(self._replicas, state.get("passed_over", -1)))

    @property
    def steps(self) -> int:
        """The total number of env steps that evaluation has taken."""
        return self._state["steps"] + self._state["other_steps"]

    def note_unevaluated_training(self) -> None:
        """The latest weights are served from now until the next evaluation."""
        self._state["serves"] = "latest"

    def note_length(self, mean_length: float) -> None:
        self._state["longest"] = max(self._state["longest"], mean_length)

    def is_due(self) -> bool:
        """Whether to evaluate now. An evaluation that would exceed the step budget is skipped."""
        config, steps = self._job.config, self._runners.steps
        if not is_due(config.eval_period, max(self.evaluated_step, self._skipped_step), steps):
            return False
        so_far = steps, self._state["steps"], self._state["longest"]
        affordable = self.source is None or can_afford(config, self.source, *so_far)
        if chiefs_number(self._replicas, affordable):
            return True
        self._skipped_step = steps
        return False

    def reached_target(self) -> bool:
        """Whether the best score has reached `stop_at_return`.

        After a kill, the best score may come from beyond the restored checkpoint. That score does
        not count until training reaches its step again.
        """
        target, best = self._job.config.stop_at_return, self.best
        if target is None or best is None or self._state["serves"] != "best":
            return False
        return best.mean_return >= target and not best.excess and best.step <= self._runners.steps

    def _current_test(self) -> Any:
        """Identifies the evaluation set-up: the env source, episode count and instance's state."""
        assert self.source is not None
        instance = self.source.instance
        marks = None if instance is None else fingerprint(instance)
        return self.source, self._job.config.eval_episodes, marks

    def update_best(self, recorder: Recorder | None, stop: Stop) -> None:
        """Rescores or clears `best` if the evaluation set-up changed. `stop` raises `Aborted`."""
        if self.best is None or self.source is None or self._test == self._current_test():
            return
        self._reported = None
        if recorder and _scores_are_comparable(self._job):
            with self._best_weights(recorder):
                result = self._play_again(recorder, _CHOOSING, stop, self.best.samples)
            self.best = self.best._replace(mean_return=result.mean_return, excess=result.excess)
        else:
            self.best = None

    def evaluate(
        self, recorder: Recorder | None, stop: Stop, watch: bool, trained: float | None = None
    ) -> Evaluation | None:
        """Evaluates the weights, and saves them if they are the best. Returns None if stopped.

        At the end of training, `trained` is the mean return of its latest episodes.
        """
        try:
            self.update_best(recorder, stop)
            result, steps = self._play(recorder, _CHOOSING, stop, watch)
            sampled = None
            if recorder and trained is not None:
                sampled = self._better_by_sampling(recorder, stop, result, trained)
        except Aborted:
            return None
        self._state["count"] += 1
        self._state["steps"] += steps
        self._state["serves"] = "best"
        self.note_length(result.mean_length)
        served = sampled or result
        score = Best(self._runners.steps, served.mean_return, served.excess, bool(sampled))
        if sampled or self._would_be_best(score):
            self.best = score
            if recorder:
                recorder.saver.save_best(score)
        self.latest = result
        return result

    def _would_be_best(self, score: Best) -> bool:
        return not (self.best and _scores_are_comparable(self._job)) or score.rank >= self.best.rank

    def _better_by_sampling(
        self, recorder: Recorder, stop: Stop, greedy: Evaluation, trained: float
    ) -> Evaluation | None:
        """Returns the evaluation of sampled actions, if they beat the best greedy weights.

        A run with an exploration bonus always tries sampling. Any other run tries it only if its
        training episodes rival the greedy score, and then sampling must win beyond doubt, since
        users expect the same action each time. A baseline or a limit stands for a real system,
        which is never left to act at random.
        """
        job, curious = self._job, self._runners.curiosity.started
        alone = not (job.spaces.players or job.spaces.seats or job.spaces.actions.box_width)
        bar = _score_to_rival(greedy)
        if job.config.is_reviewed or not (alone and (curious or trained > bar)):
            return None
        result = self._play_again(recorder, _CHOOSING, stop, samples=True)
        best = max(greedy.mean_return, (self.best or greedy).mean_return)
        if curious:
            return result if result.mean_return > best else None
        if result.interval[0] > best:
            return result
        close = result.mean_return >= bar
        return result if close and self._sampling_wins_more_rounds(recorder, stop, greedy) else None

    def _sampling_wins_more_rounds(
        self, recorder: Recorder, stop: Stop, greedy: Evaluation
    ) -> bool:
        """Whether sampling beats the best weights on as many fresh episodes as `SHARE` allows.

        One evaluation cannot tell a rare success from none, and it flatters the best weights, which
        were chosen on its episodes.
        """
        cost = len(greedy.lengths) * max(*greedy.lengths, self._state["longest"])
        # The greedy and the sampled evaluation are not counted yet, and the reported one follows.
        spare = SHARE * self._job.config.total_steps - self._state["steps"] - 3 * cost
        rounds = _COMPARING[: max(int(spare // (2 * cost)), 0)]

        def returns(samples: bool) -> Array:
            return np.ravel([self._play_again(recorder, i, stop, samples).returns for i in rounds])

        sampled, best = returns(samples=True), self.best
        if best and best.mean_return > greedy.mean_return:
            with self._best_weights(recorder):
                other = returns(best.samples)
        else:
            other = returns(samples=False)
        return confidence_interval(sampled - other)[0] > 0

    def final_result(self, recorder: Recorder, stop: Stop) -> tuple[float | None, Review | None]:
        """Returns the served weights' mean return, on episodes that had no part in choosing them,
        and with a baseline or a limit, their review. Raises `Aborted` if stopped."""
        if self.best is None or self.source is None or self._state["serves"] != "best":
            return None, None
        best, reviewed = self.best, self._job.config.is_reviewed
        chosen = (self._state["count"] > 1 or best.samples) and _scores_are_comparable(self._job)
        if not (chosen or reviewed):
            return best.mean_return, None
        if not self._reported or self._reported[0] != best.step:
            with self._best_weights(recorder):
                result = self.latest
                if chosen or not result:
                    episodes = _REPORTING if chosen else _CHOOSING
                    result = self._play_again(recorder, episodes, stop, best.samples)
                served = ServingPolicy(self._runners.algorithm)
                review = Review(result)
                if reviewed:
                    review = Review.of(result, self._samples, served, holds_out(self._job.config))
            self._reported = best.step, review
        review = self._reported[1]
        return review.evaluation.mean_return, review if reviewed else None

    @contextlib.contextmanager
    def _best_weights(self, recorder: Recorder) -> Iterator[None]:
        variables = self._runners.policy_variables
        self._runners.settle()
        live = self._runners.policy_weights()
        try:
            checkpoint.assign(variables, recorder.folder.weights("best").tensors)
            yield
        finally:
            checkpoint.assign(variables, live)

    def _play_again(
        self, recorder: Recorder, episodes: int, stop: Stop, samples: bool
    ) -> Evaluation:
        result, steps = self._play(recorder, episodes, stop, False, samples)
        self._state["other_steps"] += steps
        return result

    def _play(
        self,
        recorder: Recorder | None,
        episodes: int,
        stop: Stop,
        watch: bool,
        samples: bool = False,
    ) -> tuple[Evaluation, int]:
        """Plays one evaluation. Returns its result and the number of env steps taken."""

        def keep(frame: Array) -> bool:
            self.frames.append(frame)
            return len(self.frames) < ANIMATION_FRAMES

        self.frames = [] if watch else self.frames
        job, seed = self._job, derive_seed(self._job.config.seed, episodes)
        if self._test != self._current_test():
            self._baseline_results.clear()
        self._samples = {"policy": Sample(job.spaces)} if job.config.is_reviewed else {}
        with self._only_env(job.config.single_instance):
            evaluator = self._evaluator_for(bool(recorder), samples)
            baseline = self._play_baseline(evaluator, seed, stop) if job.config.baseline else None
            before, sample = evaluator.steps, self._samples.get("policy")
            result = evaluator(seed, keep if watch else None, stop, sample=sample)
        self._test = self._current_test()
        return dataclasses.replace(result, baseline=baseline), evaluator.steps - before

    def _play_baseline(self, evaluator: Evaluator, seed: int, stop: Stop) -> Evaluation:
        """Returns the baseline's result on the episodes of `seed`, which it plays only once."""
        if seed not in self._baseline_results:
            job, before = self._job, evaluator.steps
            given, sample = job.baseline or job.config.baseline, Sample(job.spaces)
            result = evaluator(seed, None, stop, baseline=given, sample=sample)
            self._baseline_results[seed] = result, sample
            self._state["other_steps"] += evaluator.steps - before
        result, self._samples["baseline"] = self._baseline_results[seed]
        return result

    def prepare(self, render: bool) -> None:
        """Makes the envs and the graph for evaluation ahead of their first use."""
        if not (self.evaluator or self._job.config.single_instance):
            self._evaluator_for(render, explore=False).warm_up()

    def _evaluator_for(self, render: bool, explore: bool) -> Evaluator:
        config, old = self._job.config, self.evaluator
        if old and (old.source, old.episodes, old.explore) == (
            self.source,
            config.eval_episodes,
            explore,
        ):
            return old
        self.close()
        assert self.source is not None
        served = ServingPolicy(self._runners.algorithm)
        self.evaluator = Evaluator(
            served, served.state_size, self.source, config.eval_episodes, config.eval_max_steps,
            render=render, opponent=self._job.opponent or config.opponent, limits=config.limits,
            device=self._runners.parts.replicas.device, explore=explore,
        )  # fmt: skip
        return self.evaluator

    @contextlib.contextmanager
    def _only_env(self, single_instance: bool) -> Iterator[None]:
        """Under `single_instance`, evaluation's env takes the place of training's for a while."""
        if not single_instance:
            yield
            return
        self._runners.close()
        try:
            yield
        except Aborted:  # The run is about to be saved and left.
            self.close()
            raise
        self.close()
        self._runners.connect()

    def close(self) -> None:
        evaluator, self.evaluator = self.evaluator, None
        if evaluator:
            evaluator.close()
