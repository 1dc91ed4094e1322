"""The fields of the batches that losses read, and the reading of n-step transitions.

A batch is a dict at run time, so a user's agent can add fields of its own with `|`.
"""

from __future__ import annotations

from typing import Any, TypedDict

from tfagents_lite import losses
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Key, Step, Tensor
from tfagents_lite.ops.control import take
from tfagents_lite.replay.buffer import Position, ReplayBuffer


class UnrollBatch(TypedDict, total=False):
    """What a loss reads of an unroll. Each agent fills the fields that its loss needs."""

    steps: Step  # [T, B], or [T + 1, B] if the loss bootstraps by itself.
    state: Tensor  # [1, B, S], the recurrent state on entering the first step.
    action: Tensor  # [T, B, ...], as are the following.
    target: Tensor  # Of the value.
    advantage: Tensor
    value: Tensor  # As it was predicted before the update.
    log_prob: Tensor  # Of `action`, under the policy that acted.
    behaviour: Tensor  # All the probabilities of that policy.
    transitions: losses.Transitions
    weight: Tensor  # Turns a sum over the batch into the mean over its valid rows.
    entropy_weight: Tensor  # A scalar, after any annealing, as is `clip`.
    clip: Tensor


class ReplayBatch(TypedDict, total=False):
    """What an off-policy loss reads. Each tensor is [T, B, ...], and T is 1 for transitions."""

    step: Step
    action: Tensor  # The action that was taken at `step`.
    reward: Tensor  # Summed over `n_step` steps.
    discount: Tensor  # Of the value at `next`, and 0 after a terminal step.
    next: Step  # The step to bootstrap from.
    valid: Tensor  # 0 on a row that joins two episodes, and otherwise 1.
    weight: Tensor  # Turns a sum over the batch into the mean over its valid rows.
    importance: Tensor  # Prioritized replay's weights, or ones.
    # A batch of sequences has these in place of `step` and `next`.
    steps: Step  # The whole window, with its burn-in and the steps to bootstrap from.
    state: Tensor  # The recurrent state at the start of the window.
    ahead: Tensor  # How many steps ahead each row bootstraps.
    # A loss may draw no random numbers and read no other variables, so `update` adds what it needs.
    key: Key  # For noisy layers.
    noise: Tensor  # For the action that SAC samples, or that TD3's target takes.
    next_noise: Tensor  # For the action that SAC samples at `next`.
    following: Any  # What SAC has worked out for the next step.
    td_spread: Tensor  # CQL: the usual size of a TD error.
    q_size: Tensor  # TD3+BC: the mean absolute Q value.
    target_q: Tensor  # IQL: the smaller target Q of the logged action.
    td_target: Tensor  # IQL: the target of the Q networks.
    cloning_weight: Tensor  # IQL: each row's weight in the policy's loss.


def transitions(
    algorithm: Any, replay: ReplayBuffer, start: Position, importance: Tensor, window: int
) -> ReplayBatch:
    """Reads the n-step transitions that begin at `start` [B], with the algorithm's rewards."""
    first, signals = take(start, None), replay.signals(start.window(window))
    each = algorithm.rewards.transitions(signals)
    reward, discount, ahead = losses.n_step_returns(each, algorithm.config.n_step)
    valid = ~signals.last[:1]
    return ReplayBatch(
        step=replay.steps(first),
        action=replay.actions(first.ahead(1)),
        reward=reward,
        discount=discount,
        next=replay.steps(first.ahead(ahead)),
        valid=tf.cast(valid, tf.float32),
        weight=algorithm.mean_weights(valid),
        importance=importance[None],
    )
