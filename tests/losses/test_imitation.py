import math

import numpy as np
import pytest
from gymnasium import spaces

from tests.helpers import gradients
from tfagents_lite import Decision, UsageError
from tfagents_lite.core.actions import Actions
from tfagents_lite.core.lazy import tf
from tfagents_lite.losses.imitation import imitation_error


def error(space, action, label, **outputs):
    outputs = {name: tf.convert_to_tensor(x) for name, x in outputs.items()}
    decision = Decision(tf.convert_to_tensor(action), outputs, ())
    return imitation_error(Actions.of(space), decision, tf.constant(label))


def test_a_box_has_a_huber_loss_whose_target_stays_off_the_bounds():
    found = error(spaces.Box(-1, 1, (2,)), [[0.05, 0.5]], [[0.0, 1.0]])
    assert found.numpy() == pytest.approx([0.5 * 0.05**2 / 0.1 + (0.98 - 0.5 - 0.05)])
    unbounded = spaces.Box(-np.inf, np.inf, (1,))
    assert error(unbounded, [[0.0]], [[3.0]]).numpy() == pytest.approx([2.95])


def test_a_choice_has_a_smoothed_cross_entropy_that_leaves_out_forbidden_choices():
    found = error(spaces.Discrete(3), [0], [1], probabilities=[[0.25, 0.75, 0.0]])
    assert found.numpy() == pytest.approx([-0.025 * math.log(0.25) - 0.975 * math.log(0.75)])
    found = error(spaces.MultiBinary(1), [[0]], [[1]], probabilities=[[0.75]])
    assert found.numpy() == pytest.approx([-0.025 * math.log(0.25) - 0.975 * math.log(0.75)])


def test_q_values_get_a_gradient_only_where_they_rival_the_baselines_action():
    q = [[1.0, 0.99, 0.5, 1.05]]
    assert error(spaces.Discrete(4), [3], [0], q_values=q).numpy() == pytest.approx([3.6], 1e-4)
    (slopes,) = gradients(lambda x: error(spaces.Discrete(4), [3], [0], q_values=x), q)
    np.testing.assert_allclose(slopes, [[-80, 40, 0, 40]])


def test_a_policy_that_shows_neither_is_refused():
    with pytest.raises(UsageError, match="probabilities or q_values"):
        error(spaces.Discrete(2), [0], [1])
