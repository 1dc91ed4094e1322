"""How far an observation is from what training saw."""

import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tl
from tests.helpers import small
from tests.toys import Toy


class Prices(Toy):
    observation_space = spaces.Dict(day=spaces.Discrete(7), euros=spaces.Box(0, 1e4, (3,)))

    def observe(self):
        return {"day": 0, "euros": np.float32([*self.np_random.choice([0.1, 0.3], 2), 7.1])}


@pytest.mark.slow
@pytest.mark.parametrize("served", ["live", "exported"])
def test_far_inputs_are_measured_and_named_once(served, tmp_path, caplog):
    agent = small("A2C", Prices, num_envs=8, normalize_observations=True)
    agent.fit(300, verbose=0)

    def load():
        agent._predictors.clear()
        return agent._predictor("") if served == "live" else tl.load_policy(agent.export(tmp_path))

    policy = load()
    policy({"day": 3, "euros": [0.1, 0.45, 7.1]})
    assert policy.outputs["input_distance"] == 0 and not caplog.messages
    for _ in range(2):
        policy({"day": [0, 0], "euros": [[0.1, 0.3, 7.1], [0.1, 30, 7.1]]})
    assert policy.outputs["input_distance"] == pytest.approx([0, (30 - 0.5) / 0.1], rel=0.05)
    assert policy.outputs["farthest_input"][1] == 2
    assert len(caplog.messages) == 1 and "observation_euros[1] is 30," in caplog.text
    policy({"day": 0, "euros": [0.001, 0.3, 7.1]})
    assert policy.outputs["input_distance"] == pytest.approx(99) and len(caplog.messages) == 2
    load()({"day": 0, "euros": [0.1, 0.3, 7.2]})
    assert "euros[2] is 7.2, which is far from the one value" in caplog.text


def test_an_untrained_policy_finds_nothing_far(caplog):
    small("A2C", Prices, normalize_observations=True).predict({"day": 0, "euros": [1, 2, 3]})
    assert not caplog.messages
