"""What a network is given: by an entry's space, by the user's model, and by `inputs`."""

import gymnasium as gym
import keras
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tfagents_lite as tl
from tests import toys
from tests.helpers import TINY, assert_same, resolve, small, train
from tfagents_lite import UsageError
from tfagents_lite.core import pictures
from tfagents_lite.core.actions import Actions
from tfagents_lite.core.lazy import tf

layers = keras.layers
IDS = spaces.Box(0, 49, (2,), np.int64)


class Sampled(toys.Toy):
    def __init__(self, space):
        self.observation_space = space
        space.seed(0)

    def observe(self):
        return self.observation_space.sample()


def trained(space, **options):
    """An agent whose statistics have seen some steps."""
    agent = small("A2C", Sampled(space), normalize_observations=True, **options)
    agent.fit(12, verbose=0)
    return agent


def given_to_the_model(agent, **observation):
    return {k: x.numpy().tolist() for k, x in agent.inputs(observation).items()}


class Subclassed(keras.Model):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.table = layers.Embedding(50, 3)

    def call(self, ids):
        return keras.ops.sum(self.table(ids), 1)


def functional(shape):
    ids = keras.Input(shape)
    return keras.Model(ids, layers.Embedding(50, 3)(layers.Flatten()(ids)))


MODELS = {
    "sequential": lambda: keras.Sequential([layers.Embedding(50, 3), layers.Flatten()]),
    "subclassed": Subclassed,
    "function of the shape": lambda: functional,
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("space", [IDS, spaces.Discrete(50)], ids=["Box", "Discrete"])
def test_an_embedding_gets_the_ids(model, space):
    agent, ids = trained(space, network=MODELS[model]()), np.full((1, *space.shape), 41)
    assert given_to_the_model(agent, observation=ids) == {
        "observation": [[41] * (space.shape or [1])[0]]
    }


@pytest.mark.slow
def test_each_entry_is_given_as_its_own_input_needs(tmp_path):
    space = spaces.Dict(
        item=spaces.Discrete(50), count=IDS, shown=spaces.MultiBinary(2),
        share=spaces.Box(0, 1, (1,)), rows=spaces.Box(-9, 9, (2, 1)), day=spaces.Discrete(2),
    )  # fmt: skip
    shapes = dict(count=(2,), shown=(2,), share=(1,), rows=(2, 1), day=(2,))
    x = {name: keras.Input(shape) for name, shape in shapes.items()}
    x["item"] = keras.Input((), dtype="int32")
    parts = [layers.Embedding(50, 3)(x["item"]), layers.LSTM(2)(layers.Masking()(x["rows"]))]
    joined = layers.Concatenate()([*parts, *(x[k] for k in ("count", "shown", "share", "day"))])
    agent = trained(space, network=keras.Model(x, layers.Dense(5)(joined)))
    seen = dict(item=7, count=[3, 40], shown=[1, 0], share=[0.5], rows=[[4.0], [0.0]], day=1)
    inputs = given_to_the_model(
        agent, **{f"observation_{k}": np.array([v]) for k, v in seen.items()}
    )
    assert max(map(abs, inputs.pop("observation_count")[0])) < 3, "a count is standardized"
    expected = dict(item=[7], shown=[1, 0], share=[0.5], rows=[[4], [0]], day=[0, 1])
    assert inputs == {f"observation_{name}": [value] for name, value in expected.items()}
    agent.predict(seen)
    for other in (
        tl.load_policy(agent.export(tmp_path / "export")),
        tl.load(agent.save(tmp_path / "run"))._predictor(""),
    ):
        other(seen)
        assert_same(other.outputs, agent._predictor("").outputs, atol=1e-6)


def test_inputs_overrides_each_guess():
    space = spaces.Dict(
        shop=spaces.Box(3, 5, (), np.int64), size=spaces.Discrete(9), price=spaces.Box(0, 9, (1,)),
        depth=spaces.Box(0, 9, (40, 40)), plan=spaces.Box(0, 9, (4, 4)), open=spaces.MultiBinary(2),
        jobs=spaces.Sequence(spaces.Discrete(2)),
    )  # fmt: skip
    inputs = dict(shop="category", size="standardized", price="raw", depth="standardized")
    inputs |= dict(plan="image", open="mask", jobs="ignored")
    agent = tl.agents.A2C(observation_space=space, action_space=spaces.Discrete(2), inputs=inputs)
    found = {f.path[0]: (f.kind, agent.inputs.treatments[f.name]) for f in agent.spaces.fields}
    assert found == {
        "shop": ("category", "one_hot"),
        "size": ("category", "standardized"),
        "price": ("vector", "plain"),
        "depth": ("vector", "standardized"),
        "plan": ("grid", "standardized"),
        "open": ("mask", "plain"),
    }


def test_inputs_can_name_a_mask_in_info():
    class Gated(toys.PaysForMinusOne):
        def info(self):
            return {"gates": [True, True, False]}

    agent = small("A2C", Gated, inputs={"gates": "mask"}, num_envs=2)
    agent.fit(60, verbose=0)  # The env asserts that the third action is never taken.
    assert [field.shape for field in agent.spaces.masks] == [(3,)]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"fra": "raw"}, "no entry 'fra'. Did you mean far"),
        ({"far": "scaled"}, "cannot be read as 'scaled'"),
        ({"far": "category"}, "only if its space is of whole numbers"),
        ({"far": "image"}, "cannot be an image"),
        ({"far": "mask"}, "needs true or false for each of the 3 actions"),
    ],
)
def test_inputs_that_cannot_be_meant_are_refused(inputs, message):
    with pytest.raises(UsageError, match=message):
        resolve("ppo", "tests.toys:Everything", inputs=inputs)


class Clock(toys.Toy):
    """Unix times that are 30 seconds apart."""

    observation_space = spaces.Box(0, 4e9, (1,), np.float64)

    def observe(self):
        return np.array([1_800_000_007.0 + 30 * (self.t % 2)])


@pytest.mark.slow
def test_float64_stays_exact_everywhere_and_float32_clients_still_work(tmp_path):
    agent = small("DQN", Clock, normalize_observations=True, num_envs=1)
    agent.fit(20, verbose=0)
    times = np.array([[1_800_000_007.0], [1_800_000_037.0]])
    values = agent.model(times)["value"].numpy()
    assert abs(values[0] - values[1]) > 1e-3
    policy = tl.load_policy(path := agent.export(tmp_path, onnx=True))
    policy(times)
    np.testing.assert_allclose(policy.outputs["value"], values, atol=1e-5)
    model = tf.saved_model.load(str(path))
    exact = model.signatures["float64"](observation=tf.constant(times))["value"]
    np.testing.assert_allclose(exact, values, atol=1e-5)
    narrow = model.signatures["serving_default"](observation=tf.constant(times, tf.float32))
    assert narrow["action"].shape == (2,)
    with pytest.raises(UsageError, match="LiteRT has no float64"):
        agent.export(tmp_path, litert=True)


def test_large_action_ids_stay_exact():
    actions = Actions.of(spaces.Box(40012301, 40012303, (1,), np.int64))
    ids = actions.to_env(tf.constant([[-1.0], [0.0], [1.0]]))
    assert ids.numpy().ravel().tolist() == [40012301, 40012302, 40012303]
    assert actions.from_env(ids).numpy().ravel().tolist() == [-1, 0, 1]


@given(st.integers(36, 260), st.integers(36, 260), st.sampled_from(["hwc", "hw", "chw", "float"]))
def test_a_picture_is_shrunk_alike_for_training_and_in_the_export(height, width, form):
    shape = {"hwc": (height, width, 3), "chw": (2, height, width)}.get(form, (height, width))
    picture = (
        np.random.default_rng(0).integers(256, size=shape).astype("f4" if form == "float" else "u1")
    )
    axis = -3 if form == "hwc" else -2
    ours = pictures.shrunk_in_graph(tf.constant(picture[None]), axis, (84, 84), (height, width))[
        0
    ].numpy()
    np.testing.assert_allclose(
        np.float32(ours), pictures.shrunk(picture, axis, (84, 84)), atol=1.001
    )


@pytest.mark.slow
def test_predict_and_every_export_take_the_cameras_own_frames(tmp_path):
    import onnxruntime
    from ai_edge_litert.interpreter import Interpreter

    run = train("a2c", "tests.toys:Camera", tmp_path, **TINY | dict(total_steps=4, torso="light"))
    frame, agent = tl.make_env(run).reset(seed=0)[0], tl.load(run)
    assert frame.shape == (100, 120, 3) and agent.spaces.fields[0].shape == (84, 84, 3)
    agent.predict(frame)
    expected, path = (
        agent._predictor("").outputs["value"],
        tl.export(run, onnx=True, litert=True),
    )
    (policy := tl.load_policy(run))(frame)
    model, frames = tf.saved_model.load(str(path)), frame[None]
    found = [
        policy.outputs["value"],
        agent.model(frames)["value"][0],
        model.signatures["serving_default"](observation=tf.constant(frames))["value"][0],
        onnxruntime.InferenceSession(path / "policy.onnx").run(["value"], {"observation": frames})[
            0
        ][0],
        Interpreter(str(path / "policy.tflite")).get_signature_runner()(observation=frames)[
            "value"
        ][0],
    ]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    with pytest.raises(UsageError, match=r"with shape \(100, 120, 3\)"):
        agent.predict(frame.transpose(1, 0, 2))


@pytest.mark.parametrize(
    ("declared", "stored"), [((100, 120), (100, 120)), (None, (100, 120)), ((84, 84), (84, 84))]
)
def test_a_users_model_gets_pictures_of_its_own_size(declared, stored):
    start = [keras.Input((*declared, 3))] if declared else []
    model = keras.Sequential([*start, layers.Conv2D(1, 20, 20), layers.Flatten(), layers.Dense(3)])
    agent = small("A2C", "tests.toys:Camera", network=model)
    assert agent.spaces.fields[0].size == stored
    assert agent.predict(toys.Camera().reset()[0]) in (0, 1)


@pytest.mark.slow
def test_an_entry_that_was_constant_changes_nothing_when_fine_tuning_starts(tmp_path):
    class Plant(toys.Toy):
        observation_space = spaces.Box(-9, 9, (2,))

        def __init__(self, setting=5.0):
            self.setting = setting

        def observe(self):
            return np.float32([self.t % 2, self.setting])

    first = small("A2C", Plant(), normalize_observations=True)
    first.fit(20, verbose=0)
    second = small("A2C", Plant(5.01), init_from=first.save(tmp_path), learning_rate=0)
    second.fit(60, verbose=0)
    old, new = np.float32([[1, 5.0]]), np.float32([[1, 5.01]])
    assert second.inputs({"observation": new})["observation"][0, 1] > 0.1
    assert_same(second.model(new), second.model(old))


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
def test_a_wrapper_with_statistics_of_its_own_is_refused_with_the_fix(wrapper):
    wrap, vector = getattr(gym.wrappers, wrapper), getattr(gym.wrappers.vector, wrapper)
    many = gym.vector.SyncVectorEnv([toys.Toy] * 2)
    for env, options in (
        (wrap(toys.Toy()), {}),
        (vector(many), {}),
        (toys.Toy, {"wrappers": wrapper}),
    ):
        with pytest.raises(UsageError, match=f"inside {wrapper}.* Remove that wrapper"):
            small("A2C", env, **options)
    (frozen := wrap(toys.Toy())).update_running_mean = False
    assert small("A2C", frozen).steps == 0


class Rows(toys.Toy):
    observation_space = spaces.Box(-9, 9, (2,))
    frame = pd.DataFrame({"level": [0.5, 1.5] * 3, "open": [True, False] * 3, "name": "a"})

    def observe(self):
        return self.frame.iloc[self.t][["level", "open"]]

    def info(self):
        return self.frame.iloc[self.t]


def test_rows_of_a_mixed_dataframe_serve_as_observation_and_info():
    agent = small("A2C", Rows, num_envs=1)
    assert 0.5 < agent.fit(12, verbose=0).history["info/level"][-1] < 1.5
    observation, info = (env := Rows()).reset()
    assert agent.predict(observation, info=info) in (0, 1)
    agent.observe(*env.step(agent.act(observation, info)))


def test_the_old_gym_api_is_blamed_only_for_its_own_faults():
    class Mistaken(toys.Toy):
        def observe(self):
            return np.ones(1, type="f4")

    with pytest.raises(tl.TrainingError, match="first reset") as raised:
        resolve("ppo", Mistaken)
    assert "Gym API" not in str(raised.value)
