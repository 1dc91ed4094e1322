"""Sets and graphs: how they are read, and that neither order nor padding matters."""

import functools

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import tfagents_lite as tl
from tests.helpers import assert_same, build, small, state
from tests.set_envs import FORMS, ROW, Largest
from tfagents_lite.core.describing import describe
from tfagents_lite.core.errors import TrainingError, UsageError
from tfagents_lite.core.readings import Readings
from tfagents_lite.core.sets import sets_of
from tfagents_lite.core.types import Step
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.losses import Loss
from tfagents_lite.ops.control import allow_jit
from tfagents_lite.optimizers import cropping

ENV = "tests.set_envs:Largest"
SEEDS, COUNTS = st.integers(0, 10**6), st.integers(1, 9)


def chooser(name="PPO", form="padded", **options):
    kwargs = {"form": form} | options.pop("env_kwargs", {})
    given = dict(choose="jobs", row_size=8, normalize_observations=True, env_kwargs=kwargs)
    return small(name, ENV, **given | options)


def stirred(agent):
    """Gives a new agent weights whose outputs differ clearly from row to row."""
    random = np.random.default_rng(0)
    for weight in agent.network.weights:
        weight.assign(random.normal(0, 0.4, weight.shape))
    agent.inputs.update(build_steps(agent).observation, Replicas())
    return agent


def build_steps(agent):
    return agent._trainer.source.batch(4).reset(0)


def graph_inputs(seed, count, padding=0, shuffled=False):
    """One graph as an export takes it, with garbage in its padding, and where each node went."""
    random, other = np.random.default_rng(seed), np.random.default_rng(seed + 1)
    nodes, links = random.normal(size=(count, 2)), random.integers(count, size=(count + 1, 2))
    kinds, size = random.integers(2, size=count + 1), count + padding
    places = other.permutation(size)[:count] if shuffled else np.arange(count)
    at = other.permutation(size + 1)[: count + 1] if shuffled else np.arange(count + 1)
    arrays = {
        "jobs_nodes": (places, nodes, other.normal(0, 1e9, (size, 2)).astype("f")),
        "jobs_nodes_mask": (places, 1, np.zeros(size, np.int8)),
        "jobs_edge_links": (at, places[links], other.integers(-5, 99, (size + 1, 2), np.int32)),
        "jobs_edges": (at, kinds, other.integers(2, size=size + 1)),
        "jobs_edges_mask": (at, 1, np.zeros(size + 1, np.int8)),
        "clock": ([0], 1, np.zeros(1, "f")),
    }
    for where, real, whole in arrays.values():
        whole[where] = real
    return {f"observation_{name}": x[2][None] for name, x in arrays.items()}, places


def padded_inputs(*arguments):
    inputs, places = graph_inputs(*arguments)
    names = {"jobs": "jobs_nodes", "action_mask": "jobs_nodes_mask", "clock": "clock"}
    return {f"observation_{k}": inputs[f"observation_{x}"] for k, x in names.items()}, places


@functools.cache
def served(name, form, how, folder):
    agent = stirred(chooser(name, form, **({"dueling": True} if name == "DQN" else {})))
    if how == "live":
        return lambda inputs: {k: x.numpy() for k, x in agent.model(inputs).items()}
    path = agent.export(folder / f"{name}-{form}-{how}", onnx=how == "onnx")
    if how == "onnx":
        session = onnxruntime.InferenceSession(path / "policy.onnx")
        names = [output.name for output in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))
    model = tf.saved_model.load(str(path))
    return lambda inputs: model.signatures["serving_default"](**inputs)


EXPORTS = [pytest.param(how, marks=pytest.mark.slow) for how in ("saved_model", "onnx")]


@pytest.mark.parametrize("how", ["live", *EXPORTS])
@pytest.mark.parametrize(("name", "form"), [("PPO", "graph"), ("DQN", "padded")])
@settings(max_examples=12)
@given(seed=SEEDS, count=COUNTS, padding=st.integers(0, 30))
def test_shuffling_only_shuffles_and_padding_changes_nothing(
    tmp_path_factory, name, form, how, seed, count, padding
):
    policy = served(name, form, how, tmp_path_factory.getbasetemp())
    draw, output = (graph_inputs, "probabilities") if name == "PPO" else (padded_inputs, "q_values")
    inputs, places = draw(seed, count, padding, True)
    plain, moved = policy(draw(seed, count)[0]), policy(inputs)
    np.testing.assert_allclose(np.array(moved[output])[:, places], plain[output], 1e-3, 1e-4)
    for whole in ("value", "input_distance"):
        np.testing.assert_allclose(moved[whole], plain[whole], 1e-3, 1e-4)
    assert int(moved["action"][0]) in places


@functools.cache
def graph_learner():
    return stirred(chooser("A2C", "graph", env_kwargs={"slots": 40}, max_edges=41))


@settings(max_examples=8)
@given(seed=SEEDS, count=COUNTS)
def test_gradients_depend_on_neither_order_nor_padding_nor_cropping(seed, count):
    agent, no = graph_learner(), tf.constant([[False]])

    def gradients(shuffled, fields=()):
        inputs, places = graph_inputs(seed, count, 40 - count, shuffled)
        steps = Step({k: tf.constant(x[None]) for k, x in inputs.items()}, no, no, no, no)

        def differentiate(batch):
            with tf.GradientTape() as tape:
                predicted, _ = agent.forward(batch["steps"], tf.zeros([1, 0]), with_value=False)
                loss = agent.distribution(predicted.parameters).log_prob([[places[0]]])
            return tape.gradient(loss, agent.network.trainable_variables)

        return cropping.without_padding(fields, differentiate, {"steps": steps})

    usual = gradients(False)
    for other in (gradients(True), *(gradients(x, agent.spaces.fields) for x in (False, True))):
        for ours, theirs in zip(other, usual, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-3, 1e-4)


def test_an_update_sees_only_the_share_of_the_bound_that_its_batch_fills():
    kwargs, seen = {"form": "stacked", "slots": 128, "most": 20}, []
    parts = build("a2c", ENV, env_kwargs=kwargs, choose="jobs", row_size=4)

    def loss(batch):
        seen.append(batch["steps"].observation["observation_jobs"].shape[2])
        return Loss(tf.reduce_sum(parts.agent.network(batch["steps"], None)[0]["features"]), {})

    with allow_jit(False):
        parts.agent.optimizer.minimize(loss, {"steps": parts.collect().steps})
    assert seen == [32]


def test_the_statistics_are_those_of_the_real_rows():
    agent = chooser()
    seen = build_steps(agent).observation
    agent.inputs.update(seen, Replicas())
    real = seen["observation_jobs"][seen["observation_action_mask"] > 0].numpy()
    mean = agent.inputs.variables["observation_jobs/mean"]
    np.testing.assert_allclose(mean, real.mean(0), atol=1e-6)


def test_a_sequence_keeps_its_order_unless_it_is_called_a_set():
    rows = np.float32([[1, 0], [0, 2], [-1, 1]])

    def values(**options):
        agent = stirred(small("PPO", ENV, env_kwargs={"form": "stacked"}, max_rows=6, **options))
        agent.predict([{"jobs": x, "clock": [0]} for x in (rows, rows[::-1], rows[:0])])
        return agent._predictor("").outputs["probabilities"]

    ordered, unordered = values(), values(inputs={"jobs": "set"})
    assert np.abs(ordered[0] - ordered[1]).max() > 1e-4
    np.testing.assert_allclose(unordered[0], unordered[1], 1e-5)
    assert np.isfinite(unordered[2]).all()


@pytest.mark.parametrize("form", FORMS)
def test_steps_give_back_what_the_env_gave_and_a_policy_takes_more_rows(form):
    agent, env = chooser(form=form), Largest(form)
    observation, info = env.reset(seed=3)
    seen = {f.name: np.array(f.read(observation, info), f.dtype) for f in agent.spaces.fields}
    again = agent.spaces.as_observed(seen)
    assert env.observation_space.contains(again)
    for ours, theirs in zip(*map(tf.nest.flatten, (again, observation)), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    observation, info = (larger := Largest(form, 50)).reset(seed=1)
    assert agent.predict(observation, info=info) in larger.places


def test_padded_arrays_of_one_length_are_one_set_with_its_own_mask():
    columns = dict(work=spaces.Box(0, 9, (4,)), kind=spaces.MultiDiscrete([2, 3, 3, 3]))
    whole = spaces.Dict(jobs=spaces.Dict(columns), jobs_mask=spaces.MultiBinary(4), now=ROW)
    found = describe(whole, spaces.Discrete(4), {}, Readings(choose="jobs"))
    kinds = {
        f.name.removeprefix("observation_"): (f.kind, f.row.shape, f.sizes) for f in found.fields
    }
    assert kinds == {
        "jobs_work": ("vector", (), ()), "jobs_kind": ("category", (), (3,)),
        "jobs_mask": ("presence", (), ()), "now": ("vector", (2,), ()),
    }  # fmt: skip
    assert found.chosen.present == "observation_jobs_mask"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"choose": "job"}, UsageError, "no entry 'job'. Did you mean"),
        ({"choose": "clock"}, UsageError, "one row for each of the 5 actions"),
        ({"max_rows": 2}, TrainingError, "room for 2. Raise --max_rows"),
        ({"choose": "jobs", "env_kwargs": {"most": 9}}, TrainingError, "an action for each row"),
        ({"max_edges": 1, "env_kwargs": {"form": "graph"}}, TrainingError, "Raise --max_edges"),
    ],
)
def test_a_set_that_does_not_fit_is_named_with_its_flag(options, error, message):
    kwargs = {"form": "stacked"} | options.get("env_kwargs", {})
    with pytest.raises(error, match=message):
        small("A2C", ENV, **options | {"env_kwargs": kwargs}).fit(40, verbose=0)


def test_an_edge_to_no_node_is_refused():
    graph = spaces.GraphInstance(np.zeros((2, 2)), np.array([0]), np.array([[0, 2]]))
    with pytest.raises(UsageError, match=r"the edge \[0, 2\] in a graph of 2 nodes"):
        chooser(form="graph").predict({"jobs": graph, "clock": [0]})


@pytest.mark.parametrize("form", ["padded", "stacked"])
def test_check_names_the_flag_where_the_shapes_suggest_a_set(form):
    report = tl.check(ENV, env_kwargs={"form": form}, choose="jobs", episodes=2)
    assert not report.fault and "--choose" not in report.reading and "mpc" not in report.agents
    assert "add --choose=jobs" in tl.check(ENV, env_kwargs={"form": form}, episodes=1).reading


def attention(shapes):
    rows, real = (keras.Input(shapes[f"observation_{x}"], name=x) for x in ("jobs", "jobs_mask"))
    allowed = keras.ops.expand_dims(real, 1) > 0
    x = keras.layers.MultiHeadAttention(1, 4)(rows, rows, attention_mask=allowed)
    return keras.Model([rows, real], rows + x)


@pytest.mark.filterwarnings("ignore:Layer .* mask attached")
def test_a_users_model_gives_a_vector_for_each_row_and_gets_the_mask():
    agent = stirred(chooser(form="stacked", network=attention))
    few, many = ({"jobs": np.arange(2.0 * n).reshape(n, 2), "clock": [0]} for n in (2, 8))
    agent.predict(few)
    alone = agent._predictor("").outputs["probabilities"]
    agent.predict([few, many])
    np.testing.assert_allclose(agent._predictor("").outputs["probabilities"][0, :2], alone, 1e-4)
    pooling = keras.Sequential([keras.layers.GlobalAveragePooling1D()])
    with pytest.raises(UsageError, match="must give a vector for each row"):
        chooser(form="stacked", network=pooling, inputs={"clock": "ignored"})


@pytest.mark.slow
def test_a_run_evaluates_and_starts_another_on_more_rows(tmp_path):
    agent = chooser(eager=False)
    agent.fit(64, verbose=0)
    run, larger = agent.save(tmp_path / "run"), {"slots": 30}
    assert len(tl.evaluate(run, env_kwargs=larger, episodes=2).returns) == 2
    later = chooser(init_from=run, env_kwargs=larger, choose="jobs")
    assert_same(
        *({k: x for k, x in state(a).items() if k.startswith("weights/")} for a in (agent, later))
    )


def test_a_mask_belongs_only_to_the_set_that_it_is_named_after():
    rows, flags = spaces.Box(0, 9, (4, 2)), spaces.MultiBinary(4)
    whole = spaces.Dict(jobs=rows, machines=rows, machines_mask=flags, action_mask=flags)
    found = describe(whole, spaces.Discrete(4), {}, Readings({"machines": "set"}, choose="jobs"))
    marked = {own.rows.label: own.rows.present for own in sets_of(found.fields)}
    assert marked == {"jobs": "observation_action_mask", "machines": "observation_machines_mask"}


def test_a_sequences_rows_may_each_say_whether_they_can_be_chosen():
    rows = spaces.Sequence(spaces.Dict(size=ROW, action_mask=spaces.Discrete(2)))
    given = dict(observation_space=rows, action_space=spaces.Discrete(9), choose="observation")
    agent = small("DQN", None, row_size=4, **given)
    for allowed in range(3):
        seen = tuple({"size": [i, 0], "action_mask": int(i == allowed)} for i in range(3))
        assert agent.predict(seen) == allowed


def test_a_last_step_with_no_mask_has_no_real_rows():
    found = chooser(form="masked in info").spaces
    assert not found.standard_info({}, last=True)["action_mask"].any()


@pytest.mark.filterwarnings("ignore:Layer .* mask attached")
def test_a_users_model_may_pool_an_empty_sequence_and_may_not_read_its_padding():
    def pooling(layer):
        model = keras.Sequential([keras.layers.Dense(3), layer])
        given = dict(env_kwargs={"form": "stacked"}, inputs={"clock": "ignored"}, max_rows=6)
        return small("A2C", ENV, network=model, **given)

    (agent := pooling(keras.layers.GlobalAveragePooling1D())).predict({"jobs": []})
    assert np.isfinite(agent._predictor("").outputs["value"])
    with pytest.raises(UsageError, match="depends on the padding of jobs"):
        pooling(keras.layers.GlobalMaxPooling1D())
