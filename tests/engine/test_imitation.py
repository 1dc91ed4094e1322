"""Training that starts from a baseline, and keeps a limit on cost."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tl
from tests.helpers import TINY, assert_same, resolve, small, state, train
from tests.toys import Offers, Toy, take_small_offers
from tfagents_lite.core.options import offered
from tfagents_lite.engine import imitation
from tfagents_lite.settings import registry

BOTH = {"baseline": take_small_offers, "cost_limit": 4}
ONLINE = [
    x for x in registry.names() if "baseline" in (f.name for f in offered(registry.find(x).Config))
]
BOX = spaces.Box(10, 20, (1,), np.float32)
# For each kind of action, a space and what the rule does on a low and on a high observation.
RULES = {
    "Discrete": (spaces.Discrete(3, start=1), 1, 3),
    "MultiDiscrete": (spaces.MultiDiscrete([2, 3]), [1, 0], [0, 2]),
    "MultiBinary": (spaces.MultiBinary(2), [0, 1], [1, 1]),
    "Box": (BOX, [12.0], [17.0]),
    "Dict": (
        spaces.Dict(a=spaces.Discrete(2), b=BOX),
        {"a": 0, "b": [18.0]},
        {"a": 1, "b": [13.0]},
    ),
}


class Switch(Toy):
    """Shows -1 or 1, pays nothing, and keeps the actions that it gets."""

    def __init__(self, kind):
        self.action_space, *self.wanted = RULES[kind]
        self.errors = []

    def observe(self):
        self.seen = np.float32([self.np_random.choice([-1, 1])])
        return self.seen

    def rule(self, observation):
        return self.wanted[int(observation[0] > 0)]

    def error(self, action, observation):
        ours, theirs = (
            spaces.flatten(self.action_space, x) for x in (action, self.rule(observation))
        )
        return np.abs(ours - theirs).max()

    def pay(self, action):
        self.errors.append(self.error(action, self.seen))
        return 0.0

    def info(self):
        return {"cost": 0.0}


def usual_kind(name):
    return "Discrete" if "Discrete" in registry.find(name).action_kinds else "Box"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, usual_kind(name)) for name in ONLINE if name not in ("mpc", "bandit")),
        *(("a2c", kind) for kind in list(RULES)[1:]),
    ],
)
@pytest.mark.cases_in_ci("a2c-Dict", "a2c-MultiBinary", "drqn", "sac", "unreal")
def test_the_rule_acts_first_and_the_export_then_acts_like_it(name, kind, monkeypatch, tmp_path):
    monkeypatch.setattr(imitation, "CLONING_UPDATES", 400)
    env = Switch(kind)
    agent = registry.find(name)(env, baseline=env.rule, cost_limit=1, hidden_sizes=(16,))
    agent.fit(1000, verbose=0)
    assert max(env.errors[:500]) < 1e-5
    policy = tl.load_policy(agent.export(tmp_path))
    for seen in np.float32([[-1], [1]]):
        policy.reset()
        assert env.error(policy(seen), seen) < 0.8


@pytest.mark.slow
def test_a_bandit_leaves_most_decisions_to_the_rule_at_first_and_fewer_later():
    env = Switch("Discrete")
    tl.agents.Bandit(env, baseline=env.rule, model="linear").fit(2000, verbose=0)
    # The leeway is 0.1 + 0.9 * (step / 400)^2, whose mean over the first 200 steps is 0.175.
    assert np.mean(env.errors[:200]) == pytest.approx(0.175, abs=0.08)
    assert np.mean(env.errors[-200:]) > 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("name", "steps"), [("ppo", 120_000), ("dqn", 12_000)])
def test_it_leaves_a_poor_rule_for_the_best_policy_within_the_limit(name, steps, tmp_path, capsys):
    run = tl.train(name, Offers, total_steps=steps, logdir=tmp_path, hidden_sizes=(32,), **BOTH)
    result = tl.evaluate(run, episodes=200, baseline=take_small_offers)
    assert result.keeps_limit and result.gain > 2
    assert run.summary["gain_interval"][0] > 0 and run.summary["keeps_limit"]
    last_lines = capsys.readouterr().out.splitlines()[-2:]
    assert "beats the baseline" in last_lines[0] and "keeps the limit of 4" in last_lines[1]


@pytest.mark.slow
@pytest.mark.usefixtures("brief_cloning")
@pytest.mark.parametrize("name", ["A2C", "DQN"])
def test_it_resumes_exactly_in_mid_cloning_and_loads_without_its_rule(name, tmp_path):
    def rule(observation):
        return take_small_offers(observation)

    agent = small(name, "tests.toys:Offers", baseline=rule, cost_limit=4, total_steps=64)
    agent.fit(8, verbose=0)
    without = tl.load(agent.save(tmp_path))
    assert without.predict([0.5]) == agent.predict([0.5])
    with pytest.raises(tl.UsageError, match="Pass it again as baseline="):
        without.fit(8, verbose=0)
    loaded = tl.load(tmp_path, baseline=rule, eager=True)
    for one in (agent, loaded):
        one.fit(48, verbose=0)
    assert_same(state(loaded), state(agent))
    assert state(agent)["optimizer/imitation/count"] > 8


@pytest.mark.usefixtures("brief_cloning")
def test_a_simulator_that_calls_the_agent_gets_the_rules_actions_and_its_costs_count():
    env = Offers()
    given = {"observation_space": env.observation_space, "action_space": env.action_space}
    agent = small("DQN", None, **given, baseline=lambda seen: 1, cost_limit=4)
    seen, _ = env.reset(seed=0)
    for _ in range(8):
        assert agent.act(seen) == 1
        seen, *rest = env.step(1)
        agent.observe(seen, *rest)
    assert agent.replay.signals(tl.replay.Position(*np.int64([[1], [0]]))).observation["costs"] == 1


@pytest.mark.slow
@pytest.mark.usefixtures("brief_cloning")
def test_a_run_or_an_object_with_a_memory_can_be_the_baseline(tmp_path):
    class Alternating:
        def reset(self):
            self.last = 0

        def __call__(self, observation, info):
            assert "cost" in info
            self.last = 1 - self.last
            return self.last

    def labels(baseline):
        agent = small("A2C", "tests.toys:Offers", baseline=baseline)
        agent.fit(8, verbose=0)
        stored = agent._trainer.runners.first.actor.handover.labelled
        at = tl.replay.Position(*np.int64([[0, 0], [0, 1]])).window(4)
        return stored.steps(at).observation["observation"], stored.extra("label", at)[..., 0]

    assert labels(Alternating())[1].numpy().T.tolist() == [[1, 0, 1, 0]] * 2
    teacher = train("a2c", Offers, tmp_path, **TINY)
    seen, taught = labels(teacher)
    assert (tl.load_policy(teacher)(np.reshape(seen, (-1, 1))) == np.ravel(taught)).all()


@pytest.mark.usefixtures("brief_cloning")
@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
def test_a_rule_gets_each_info_of_a_vector_env_and_takes_only_allowed_actions(mode):
    class Priced(Toy):
        action_space = spaces.Discrete(2, start=1)

        def ended(self):
            return self.np_random.random() < 0.3

        def observe(self):
            self.price = self.np_random.random(1, np.float32)
            return self.price

        def info(self):
            return {"price": self.price[0]}

    def rule(observation, info):
        assert info["price"] == observation[0]
        return 2

    envs = [gym.vector.SyncVectorEnv([Priced] * 3, autoreset_mode=mode) for _ in range(2)]
    history = small("A2C", envs[0], baseline=rule).fit(
        24, eval_env=envs[1], eval_episodes=3, verbose=0
    )
    assert history.history["eval/gain"][-1] == 0


def test_a_fine_tuned_run_keeps_the_settings_of_the_one_that_it_starts_from(tmp_path):
    def settings(**options):
        config = resolve("sac", "Pendulum-v1", **options)[0].config
        return config.gamma, config.target_entropy, config.center_returns

    given = {"hidden_sizes": (4,), "replay_capacity": 99}
    plain = tl.agents.SAC("Pendulum-v1", **given).save(tmp_path / "plain")
    cloned = tl.agents.SAC("Pendulum-v1", baseline=abs, **given).save(tmp_path / "cloned")
    assert settings(init_from=plain, baseline=abs) == (0.99, None, False)
    assert settings(init_from=cloned) == settings(baseline=abs) == (0.95, -2.5, True)


class Masked(Offers):
    def info(self):
        return {"action_mask": np.int8([1, 0])}


@pytest.mark.usefixtures("brief_cloning")
@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Offers, {"baseline": lambda seen: 2}, "gave 2, which is not in Discrete"),
        (Offers, {"baseline": lambda seen: None}, "gave None"),
        (Masked, {"baseline": lambda seen: 1}, "forbidden by the action mask"),
        (lambda: Switch("Box"), {"baseline": lambda seen: [np.nan]}, r"gave \[nan\]"),
        (Offers, {"baseline": lambda seen: 1 / 0}, "baseline failed with ZeroDivisionError"),
        (Offers, {"baseline": "rule"}, "expected a run, an export or module:function"),
        (Offers, {"cost_limit": {"costs": 1}}, "never gave that. Did you mean cost?"),
        (lambda: gym.make("CartPole-v1"), {"cost_limit": 1}, "never gave that"),
        (lambda: Offers(np.nan), {"cost_limit": 1}, "must be one finite number"),
        (Offers, {"cost_limit": {"cost": "low"}}, "expected a finite number"),
        (Offers, {"cost_limit": "2%"}, "expected a finite number"),
    ],
)
def test_a_wrong_baseline_or_limit_is_named(env, options, message):
    with pytest.raises((tl.UsageError, tl.TrainingError), match=message):
        small("A2C", env, num_envs=1, **options).fit(100, verbose=0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Box", "Discrete"])
def test_a_planner_starts_within_a_tenth_of_the_rule(kind):
    env = Switch(kind)
    small(
        "MPC", env, baseline=env.rule, horizon=1, rounds=1, warmup_steps=199, total_steps=10**6
    ).fit(80, verbose=0)
    if kind == "Box":
        assert max(env.errors) == pytest.approx(1.0, abs=0.01)
    else:
        assert 0 < np.mean(env.errors) < 0.2
