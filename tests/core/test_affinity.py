import os
import sys
from pathlib import Path

import pytest

from tests import toys
from tests.helpers import small
from tfagents_lite.core import affinity, hardware
from tfagents_lite.ops import resident

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or hardware.cores() < 2, reason="There is no core to choose."
)


def test_learning_shares_a_core_with_the_pool_and_nothing_else_is_held(monkeypatch):
    monkeypatch.setattr(resident, "available", lambda: False)
    everywhere, in_env, in_learning = os.sched_getaffinity(0), [], []

    class Looks(toys.Toy):
        def pay(self, action):
            in_env.append(os.sched_getaffinity(0))
            return 1

    agent = small("A2C", Looks(), eager=False)
    if not any(x.read_text().startswith("tf_") for x in Path("/proc/self/task").glob("*/comm")):
        pytest.skip("This TensorFlow does not name its threads, so none is held.")
    unroller, pool = agent._session.learner.actors[0].unroller, affinity.pool_thread()

    def learn(*arguments, real=unroller.programs.learn):
        in_learning.append([os.sched_getaffinity(thread) for thread in (0, pool)])
        return real(*arguments)

    unroller.programs = unroller.programs._replace(learn=learn)
    agent.fit(20, verbose=0)
    compiling, *others = in_learning
    assert compiling == [everywhere] * 2
    assert others and all(len(ours) == 1 and ours == pools for ours, pools in others)
    assert all(cores == everywhere for cores in (*in_env, os.sched_getaffinity(pool)))
