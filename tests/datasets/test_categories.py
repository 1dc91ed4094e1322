"""A policy that learned from named columns and categories reads them as the log meant them."""

import keras
import numpy as np
import pandas as pd
import pytest

import tfagents_lite as tl
from tests.datasets.test_as_saved import OFFERS, offers
from tfagents_lite import UsageError
from tfagents_lite.core.lazy import tf

load = tl.datasets.load
MOVES = ["raise", "hold", "cut"]


def masked(actions, headings, informative=True):
    """Each row allows its own action and the next one."""
    taken = np.arange(30) % 3
    allowed = np.eye(3, dtype=int)[taken] + np.eye(3, dtype=int)[(taken + 1) % 3]
    frame = pd.DataFrame(allowed if informative else allowed * 0 + 1, columns=headings)
    frame = frame.assign(observation=np.arange(30.0), action=np.array(actions)[taken])
    return frame.assign(reward=1, terminated=1), {"action_mask": headings}


@pytest.mark.parametrize(
    ("actions", "headings", "informative"),
    [
        (MOVES, ["Can raise", "Can hold", "Can cut"], False),
        (MOVES, ["a", "b", "c"], True),
        ([101, 205, 999], ["a", "b", "c"], False),
    ],
)
def test_named_actions_follow_the_order_of_the_masks_columns(actions, headings, informative):
    frame, columns = masked(actions, headings, informative)
    if informative:  # One row then shows which column is which.
        frame.loc[:2, headings] = np.eye(3, dtype=int)
    agent = tl.agents.BC(dataset=frame, columns=columns, hidden_sizes=2)
    assert [agent.predict(0.0, info={"action_mask": x}) for x in np.eye(3)] == actions


def test_a_mask_that_cannot_be_matched_to_named_actions_is_refused():
    with pytest.raises(UsageError, match="nothing shows which of its actions cut, hold, raise"):
        load(*masked(MOVES, ["a", "b", "c"], informative=False))
    with pytest.raises(UsageError, match="row 0, column action: the row's mask forbids raise"):
        load(*masked(MOVES, ["can_cut", "can_hold", "can_raise"]))


@pytest.mark.parametrize("names", [["age", "margin"], ["age", "segment"]])
def test_a_frames_columns_are_found_by_their_headings(names, tmp_path):
    frame = offers([0, 1, 2])
    agent = tl.agents.BC(dataset=frame, columns=OFFERS | {"observation": names}, hidden_sizes=16)
    agent.fit(1, verbose=0)
    policy = tl.load_policy(agent.export(tmp_path))
    rows = frame.iloc[:40].assign(age=np.linspace(-4, 4, 40))
    expected = []
    for row in rows[names].to_numpy().tolist():
        policy(row)
        expected.append(policy.outputs["probabilities"])
    assert np.ptp(expected, 0).max() > 1e-4
    for given in (rows[names[::-1]], rows, rows[names].to_numpy().tolist(), dict(rows)):
        policy(given)
        np.testing.assert_allclose(policy.outputs["probabilities"], expected, atol=1e-6)
    policy(rows.iloc[-1][::-1])
    np.testing.assert_allclose(policy.outputs["probabilities"], expected[-1], atol=1e-6)


@pytest.mark.parametrize("codes", [["001", "01", "1"], ["1.1", "1.10", "12A"], ["No", "Yes", "no"]])
@pytest.mark.parametrize("as_file", [True, False])
@pytest.mark.usefixtures("without_xla")
def test_a_column_that_is_named_as_a_category_keeps_its_spelling(codes, as_file, tmp_path):
    log = offers([0, 1, 2]).assign(segment=lambda x: np.array(codes)[x.offer])
    if as_file:
        log.to_csv(log := tmp_path / "log.csv")
    agent = tl.agents.BC(dataset=log, columns=OFFERS, inputs={"segment": "category"})
    assert agent.spaces.fields[1].labels == tuple(codes)
    assert agent.fit(1, verbose=0) and agent.predict([40, codes[0]]) in range(3)


@pytest.mark.parametrize("dates", [[20260330, 20260331, 20260401], [202411, 202412, 202501]])
def test_dates_that_are_written_as_numbers_go_on_over_the_end_of_a_month(dates):
    steps = [*range(dates[0] - 9, dates[0]), *dates]
    log = dict(episode=[0] * 12, step=steps, observation=np.arange(12.0), action=[0, 1] * 6)
    log |= dict(reward=[1] * 12, terminated=[0] * 11 + [1])
    assert load(pd.DataFrame(log)).returns.tolist() == [12]


def embedding(rows):
    inputs = [keras.Input((1,)), keras.Input((1,), dtype="int64")]
    return keras.Model(inputs, keras.layers.Flatten()(keras.layers.Embedding(rows, 4)(inputs[1])))


def test_an_embedding_does_not_take_an_unseen_category_for_a_known_one(tmp_path):
    agent = tl.agents.BC(dataset=offers([0, 1, 2]), columns=OFFERS, network=embedding(3))
    model = tf.saved_model.load(str(agent.export(tmp_path)))
    serve, age = model.signatures["serving_default"], tf.constant([40.0])
    assert serve(observation_0=age, observation_1=tf.constant(["c0de"]))["action"].shape == [1]
    with pytest.raises(tf.errors.InvalidArgumentError):
        serve(observation_0=age, observation_1=tf.constant(["new"]))


def test_an_embedding_gets_the_logs_own_ids_and_is_refused_if_it_is_too_small():
    log = offers([0, 1, 2]).assign(segment=lambda x: 10 * x.offer)
    options = dict(dataset=log, columns=OFFERS, inputs={"segment": "category"})
    with pytest.raises(UsageError, match=r"20 is not in \[0, 20\)"):
        tl.agents.BC(network=embedding(20), **options)
    before = (model := embedding(21)).get_weights()[0]
    tl.agents.BC(network=model, **options).fit(3, verbose=0)
    assert np.flatnonzero((model.get_weights()[0] != before).any(1)).tolist() == [0, 10, 20]


def test_an_env_for_logs_with_text_is_refused_with_the_fix():
    agent = tl.agents.BC(dataset=offers(MOVES), columns=OFFERS, hidden_sizes=2)
    with pytest.raises(UsageError, match="Save those columns as the env's own numbers"):
        agent.evaluate("CartPole-v1")
