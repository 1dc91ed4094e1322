import numpy as np
import pytest

from tests.helpers import build, resolve
from tfagents_lite.core.config import Config
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.losses import Loss
from tfagents_lite.optimizers.rules import PackedRule
from tfagents_lite.optimizers.schedules import Clock


@pytest.mark.parametrize("name", ["adam", "rmsprop"])
def test_rules_match_keras(name):
    random = np.random.default_rng(0)
    start = [random.normal(size=shape).astype("f4") for shape in ((3, 2), (200, 100), (4,), ())]
    ours, theirs = [keras.Variable(x) for x in start], [keras.Variable(x) for x in start]
    epsilon = 1e-12 if name == "adam" else 0.1
    rule = PackedRule(
        ours, Config(optimizer=name, optimizer_epsilon=epsilon, max_grad_norm=5.0), Clock(1), 0.01
    )
    shared = {"learning_rate": 0.01, "epsilon": epsilon, "global_clipnorm": 5.0}
    reference = (
        keras.optimizers.Adam(**shared)
        if name == "adam"
        else keras.optimizers.RMSprop(rho=0.99, **shared)
    )
    reference.build(theirs)
    for slot in reference.variables[2:] if name == "rmsprop" else ():
        slot.assign(np.ones(slot.shape))
    for size in (1.0, 0.001, 1.0):  # Clipped, not clipped, clipped.
        gradients = [tf.constant(size * random.normal(size=x.shape), tf.float32) for x in start]
        norm = rule.apply(rule.pack(gradients))
        reference.apply(gradients, theirs)
        assert norm.numpy() == pytest.approx(tf.linalg.global_norm(gradients).numpy(), rel=1e-5)
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine.numpy(), other.numpy(), atol=1e-5)


def test_actors_share_weights_and_statistics():
    job = resolve("a3c", "tests.toys:Toy", actors=2, preset="none", max_grad_norm=0)[0]
    first = job.parts()
    actors = [job.build_policy(parts) for parts in (first, first.for_actor())]
    copies = [actor.add_weight("w", 0.0) for actor in actors]
    optimizers = [a.add_optimizer([w], "w", 1.0) for a, w in zip(actors, copies, strict=True)]
    optimizers[0].minimize(lambda _: Loss(2 * copies[0], {}), {})
    assert copies[1].numpy() == 0, "an actor keeps its own copy until its own update"
    optimizers[1].minimize(lambda _: Loss(2 * copies[1], {}), {})
    once = 0.99 + 0.01 * 4
    assert copies[1].numpy() == pytest.approx(
        -2 / once**0.5 - 2 / (0.99 * once + 0.04) ** 0.5, rel=1e-4
    )


def test_a_batch_with_no_valid_row_has_no_weight():
    agent = build("a2c", "tests.toys:Toy").agent
    assert not agent.mean_weights(tf.zeros([2, 2], tf.bool)).numpy().any()
    np.testing.assert_allclose(agent.mean_weights(tf.constant([True, False, True])), [0.5, 0, 0.5])
