"""`init_from` on an env with more sensors or actions."""

import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tl
from tests.helpers import small
from tests.toys import Toy

ACTIONS = {
    "Discrete": lambda more: spaces.Discrete(3 + more),
    "Box": lambda more: spaces.Box(0, 4, (2 + more,)),
    "Dict": lambda more: spaces.Dict(
        **{"a": spaces.Box(0, 4)} if more else {}, b=spaces.Discrete(2 + more), c=spaces.Box(0, 4)
    ),
}


class Plant(Toy):
    def __init__(self, kind, more):
        entries = {"mode": spaces.Discrete(2 + more), "t": spaces.Box(0, 50, (2 + more,))}
        self.observation_space = spaces.Dict(entries | ({"flow": spaces.Box(0, 9)} if more else {}))
        self.action_space = ACTIONS[kind](more)
        self.observation_space.seed(0)

    def observe(self):
        return self.observation_space.sample()


@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [
        ("DQN", "Discrete", {"dueling": True, "noisy": True}),
        ("QRDQN", "Discrete", {"quantiles": 3}),
        ("A2C", "Dict", {"recurrent": True, "lstm_size": 3}),
        ("SAC", "Box", {}),
        ("SAC", "Box", {"recurrent": True, "lstm_size": 3, "sequence_length": 2, "burn_in": 0}),
    ],
)
def test_it_acts_as_before_names_what_is_new_and_trains(name, kind, options, tmp_path, caplog):
    old = small(name, Plant(kind, 0), normalize_observations=True, **options)
    old.fit(12, verbose=0)
    new = small(name, env := Plant(kind, 1), init_from=old.save(tmp_path), **options)
    assert all(x in caplog.text for x in ("observation_flow", "observation_t[2]", "mode = 2"))
    for seen in (env.observe() | {"mode": i % 2} for i in range(4)):
        before, after = old.predict({"mode": seen["mode"], "t": seen["t"][:2]}), new.predict(seen)
        if kind == "Dict":
            before, after = ([x["b"], *x["c"]] for x in (before, after))
        np.testing.assert_allclose(np.ravel(after)[: np.size(before)], before, atol=1e-5)
        values = (x._predictors[""].outputs["value"] for x in (old, new))
        np.testing.assert_allclose(*values, atol=1e-5)
    new.fit(12, verbose=0)
    assert new.updates


def test_an_env_with_less_is_refused(tmp_path):
    larger = small("DQN", Plant("Discrete", 1)).save(tmp_path)
    with pytest.raises(tl.UsageError, match="another network"):
        small("DQN", Plant("Discrete", 0), init_from=larger)
