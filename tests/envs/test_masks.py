"""A mask in any usual place is obeyed or refused."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tl
from tests import games, toys
from tests.helpers import TINY, resolve, small, stepped, train
from tfagents_lite.core.describing import describe

BITS = spaces.MultiBinary(4)


class Picky(toys.Toy):
    """Allows two actions of four, and says which in one of many ways."""

    action_space = spaces.Discrete(4)

    def __init__(self, place, key="action_mask", late=False):
        self.place, self.key, self.late = place, key, late
        if place == "observation":
            self.observation_space = spaces.Dict({"x": toys.Toy.observation_space, key: BITS})
        elif place == "nested":
            inner = spaces.Dict({"x": toys.Toy.observation_space, key: BITS})
            self.observation_space = spaces.Tuple([inner])
        elif place == "method":
            setattr(self, key, lambda: self.allowed.tolist())

    def observe(self):
        self.allowed = self.np_random.permutation([True, True, False, False])
        if self.place == "attribute":
            setattr(self, self.key, None if self.late and self.t < 2 else self.allowed)
        seen = {"x": super().observe(), self.key: self.allowed.astype(np.int8)}
        return {"observation": seen, "nested": (seen,)}.get(self.place, seen["x"])

    def info(self):
        if self.t == self.limit or (self.late and self.t < 2):
            return {}
        given = {"info": self.allowed, "list": np.flatnonzero(self.allowed).tolist()}
        return {self.key: given[self.place]} if self.place in given else {}

    def pay(self, action):
        assert self.allowed[action], "a masked action was taken"
        return 1


@pytest.mark.parametrize(
    ("agent", "place", "key"),
    [
        ("A2C", "method", "action_masks"),
        ("DQN", "method", "action_masks"),
        ("A2C", "attribute", "action_mask"),
        ("A2C", "info", "action_masks"),
        ("A2C", "info", "avail_actions"),
        ("A2C", "list", "legal_actions"),
        ("A2C", "observation", "mask"),
        ("A2C", "nested", "ValidActionMask"),
    ],
)
def test_a_mask_is_obeyed_wherever_it_is(agent, place, key):
    given = dict(env_kwargs={"place": place, "key": key}, wrappers="RecordEpisodeStatistics")
    made = small(agent, f"{__name__}:Picky", unroll_length=12, **given)
    made.fit(20, verbose=0)
    assert made.steps >= 20


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_a_vector_envs_method_is_obeyed(mode):
    envs = gym.vector.SyncVectorEnv(
        [lambda: Picky("method", "action_masks")] * 2, autoreset_mode=mode
    )
    agent = small("A2C", envs, unroll_length=14)
    agent.fit(20, verbose=0)
    assert agent.spaces.masks


@pytest.mark.parametrize("place", ["info", "attribute"])
def test_a_mask_that_first_appears_in_a_step_is_refused(place):
    class Unchecked(Picky):
        pay = toys.Toy.pay

    with pytest.raises(tl.TrainingError, match=r"step 2 .* Give it from reset\(\) too"):
        stepped(lambda: Unchecked(place, late=True), [0, 0])


@pytest.mark.parametrize(
    ("info", "actions", "message"),
    [
        ({"action_masks": [1, 0]}, spaces.Discrete(3), "for each of the 3 actions"),
        ({"legal_actions": [0, 1]}, spaces.Discrete(2), "true or false"),
        ({"action_mask": {"b": [1]}}, spaces.Dict(a=spaces.Discrete(1)), "actions of Dict"),
        ({"action_mask": [1]}, spaces.Box(0, 1), "not Box"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(info, actions, message):
    with pytest.raises(tl.UsageError, match=message):
        describe(BITS, actions, info)


def test_something_else_that_is_called_a_mask_stays_an_observation():
    seen = spaces.Dict(mask=spaces.Box(0, 9, (4,)), padding=BITS)
    assert not describe(seen, spaces.Discrete(4), {"mask": np.ones(7), "legal_moves": 3}).masks


def test_the_envs_method_counts_for_more_than_an_entry_that_is_just_called_mask(caplog):
    class Visited(Picky):
        def action_masks(self):
            return ~self.allowed

    first = stepped(lambda: Visited("observation", "mask"))[0].observation
    assert (first["action_mask"] != first["observation_mask"]).all()
    resolve("ppo", lambda: Picky("observation", "mask"))[1].announce()
    assert "observation_mask is taken for the action mask" in caplog.text


def test_a_list_of_legal_actions_may_be_empty_at_the_end():
    found = describe(BITS, spaces.Discrete(3), {"legal_actions": [2]})
    assert not found.standard_info({"legal_actions": []}, last=True)["action_mask"].any()


def test_a_games_method_is_obeyed_or_refused():
    class Turns(games.Nim):
        infos = property(lambda _: {})

        def action_masks(self):
            return [True, False]

    class AtOnce(games.Levers):
        action_masks = Turns.action_masks

    assert stepped(Turns)[0].observation["action_mask"].tolist() == [[True, False]]
    with pytest.raises(tl.UsageError, match="Give each player's mask"):
        resolve("ppo", AtOnce)


@pytest.mark.parametrize(
    "mask",
    [[1, 0, 0, 1, 0, 1], [[1, 0, 0], [1, 0, 1]], (np.int8([1, 0, 0]), np.int8([1, 0, 1]))],
    ids=["flat", "rows", "gymnasium's"],
)
def test_each_form_of_a_mask_over_several_choices(mask):
    found = describe(BITS, spaces.MultiDiscrete([3, 3]), {"action_mask": mask})
    assert found.standard_info({"action_mask": mask})["action_mask"].tolist() == [1, 0, 0, 1, 0, 1]
    allowed = found.mask({"action_mask": [[0, 0, 0, 0, 1, 0]]})
    assert allowed.numpy().tolist() == [[1, 1, 1, 0, 1, 0]], "a last step may allow nothing"


def test_a_dicts_masks_go_by_their_keys_and_leave_its_box_alone():
    actions = spaces.Dict(
        [("to", spaces.Discrete(2)), ("far", spaces.Box(0, 1)), ("by", spaces.Discrete(3))]
    )
    seen = spaces.Dict(action_mask=spaces.Dict(by=spaces.MultiBinary(3), to=spaces.MultiBinary(2)))
    given = {"observation_action_mask_by": [[0, 0, 1]], "observation_action_mask_to": [[1, 0]]}
    assert describe(seen, actions, {}).mask(given).numpy().tolist() == [[1, 0, 1, 0, 0, 1]]
    info = {"action_mask": {"by": [0, 0, 1], "to": [1, 0]}}
    assert describe(BITS, actions, info).standard_info(info)["action_mask"].tolist() == [
        1,
        0,
        0,
        0,
        1,
    ]


def test_a_recurrent_policy_obeys_a_mask_over_several_choices_in_training_and_export(tmp_path):
    run = train("ppo", "benchmarks.tasks:Jobs", tmp_path, recurrent=True, lstm_size=4, **TINY)
    env, policy = tl.make_env(run), tl.load_policy(run, explore=True)
    observation, info = env.reset(seed=0)
    for _ in range(10):  # The env refuses a masked action.
        observation, reward, _, _, info = env.step(policy(observation, 0.0, info))
        assert reward > 0
    with pytest.raises(tl.UsageError, match="needs the env's action mask"):
        policy(observation)


def test_a_choice_with_nothing_allowed_is_named():
    class Stuck(toys.Choices):
        def action_masks(self):
            return [1, 1, 0, 0, 0, self.t == 0]

    with pytest.raises(tl.TrainingError, match="allows no action in choice 1"):
        stepped(lambda: Stuck("MultiDiscrete"), [[1, 1]])


class Unobeyed(toys.Shaped):
    def __init__(self):
        super().__init__((40, 90), "uint16", 4000)

    def action_masks(self):
        return [True, False]


def test_inputs_can_turn_the_guesses_off_and_later_runs_keep_that(tmp_path):
    inputs = {"observation": "raw", "action_mask": "ignored"}
    run = train("a2c", Unobeyed, tmp_path, inputs=inputs, **TINY)
    source = resolve("a2c", logdir=run)[1]
    assert [(f.kind, f.shape) for f in source.spaces.fields] == [("vector", (40, 90))]
    for origin in ("init_from", "config"):
        assert resolve("a2c", Unobeyed, **{origin: run})[1].spaces == source.spaces
