"""The random draws of compiled envs."""

import numpy as np
import pytest

from tests.helpers import key
from tfagents_lite.core.lazy import tf
from tfagents_lite.envs.compiled import Random
from tfagents_lite.ops import keys


@pytest.mark.parametrize("compiled", [False, True])
def test_each_of_many_draws_has_the_next_key(compiled):
    def draws(start):
        random = Random(start)
        return tf.stack([random.integers([3], 1000) for _ in range(40)])

    wanted, own = [], key()
    for _ in range(40):
        wanted.append(keys.integers(own := keys.fold_in(own, 0), [3], 1000))
    run = tf.function(draws, jit_compile=True, autograph=False) if compiled else draws
    np.testing.assert_array_equal(run(key()), wanted)
