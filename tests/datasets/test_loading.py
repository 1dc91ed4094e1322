"""Logs as their owners have them: other names, formats and orders."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfagents_lite as tl
from tests.helpers import resolve
from tfagents_lite import UsageError
from tfagents_lite.datasets import dataset, inference, tables

load = tl.datasets.load
NAMES = {
    "observation": ["Stock level", "weekday"],
    "action": "cases",
    "reward": "profit",
    "episode": "store",
    "step": "date",
}


def shops(days=6, stores=("Ulm", "Köln", "Graz")):
    """The stock says which store and day a row is from."""
    rows = [
        (
            store,
            pd.Timestamp(2024, 2, 27) + pd.Timedelta(days=t),
            100 * i + t,
            t % 7,
            t % 3,
            t + 0.5,
        )
        for i, store in enumerate(stores)
        for t in range(days)
    ]
    return pd.DataFrame(
        rows, columns=["store", "date", "Stock level", "weekday", "cases", "profit"]
    )


def moves(data):
    """Each transition's first and next stock, action and reward."""
    steps = data.stream
    stock, valid = steps.observation["observation"].reshape(len(steps.first), -1)[:, 0], ~steps.last
    every = np.column_stack([stock[:-1], stock[1:], steps.action[1:], steps.reward[1:]])
    return sorted(every[valid[:-1]].tolist())


def whole(days=6):
    return [[s + t, s + t + 1, t % 3, t + 0.5] for s in (0, 100, 200) for t in range(days - 1)]


def test_a_table_is_the_same_from_every_kind_of_source(tmp_path):
    frame = shops()
    frame.to_csv(tmp_path / "log.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    frame.to_parquet(tmp_path / "log.parquet")
    arrays = {name: column.to_numpy() for name, column in frame.items()}
    np.savez(tmp_path / "log.npz", **arrays | {"store": arrays["store"].astype(str)})
    (tmp_path / "days").mkdir()
    for day in range(0, 6, 2):
        part = frame[frame.weekday // 2 == day // 2]
        part.to_csv(tmp_path / "days" / f"day-{day * 3}.csv", index=False)
    sources = [frame, frame.convert_dtypes(), frame.set_index(["store", "date"]), arrays]
    loaded = [load(source, NAMES) for source in (*sources, *tmp_path.iterdir())]
    assert len(loaded) == 8 and len({data.fingerprint for data in loaded}) == 1
    assert moves(loaded[0]) == whole() and not loaded[0].stream.terminal.any()


@given(st.permutations(range(18)))
def test_rows_may_come_in_any_order_if_they_have_a_step(order):
    assert moves(load(shops().iloc[order], NAMES)) == whole()


@given(st.permutations([0, 1, 2] * 6))
def test_episodes_may_be_interleaved_in_any_way(turns):
    rows = [6 * store + turns[:i].count(store) for i, store in enumerate(turns)]
    assert moves(load(shops().iloc[rows], NAMES | {"step": None})) == whole()


def test_loading_reports_what_it_found_and_what_it_dropped(caplog):
    data = load(shops(), NAMES, action_space="Discrete(5)")
    assert "3 of 18 steps are dropped" in caplog.text and "3 of 18" in data.losses[0]
    assert str(data).splitlines() == [
        "The DataFrame has 3 episodes and 15 steps.",
        "  endings  0 terminated, 3 cut off",
        "  returns  mean 12.5; from 12.5 to 12.5, with quartiles 12.5, 12.5 and 12.5",
        "  action   0: 40.0%, 1: 40.0%, 2: 20.0%; 2 never taken",
    ]


def test_a_gap_in_the_dates_cuts_the_episode(caplog):
    data = load(shops(20).drop([7, 8]), NAMES)
    assert moves(data) == [move for move in whole(20) if move[0] not in (6, 7, 8)]
    assert "missing in 1 places" in caplog.text


def test_without_steps_no_episode_goes_on_into_the_next_file(tmp_path):
    for name, part in shops(stores=["Ulm"] * 3).groupby(np.arange(18) // 6):
        part.to_csv(tmp_path / f"{name}.csv")
    (tmp_path / "._0.csv").write_bytes(bytes(9))
    assert moves(load(tmp_path, NAMES | {"step": None})) == whole()
    assert moves(load(tmp_path, NAMES)) == whole(), "nor if the steps start again"


def test_next_observations_save_the_last_step_and_shuffled_transitions():
    seen = np.arange(6.0)
    arrays = dict(observations=seen, next_observations=seen + 1, actions=[0, 1] * 3, rewards=seen)
    expected = [[t, t + 1, t % 2, t] for t in range(6)]
    assert moves(data := load(arrays | {"timeouts": seen == 2})) == expected and data.episodes == 2
    assert moves(load({name: np.array(x)[::-1] for name, x in arrays.items()})) == expected


def test_cells_may_hold_arrays(tmp_path):
    frame = shops()
    frame["state"] = list(frame[["Stock level", "weekday"]].to_numpy())
    frame.to_parquet(tmp_path / "log.parquet")
    for source in (frame, tmp_path / "log.parquet"):
        assert moves(load(source, NAMES | {"observation": "state"})) == whole()


def test_spaces_are_inferred_and_can_be_overridden():
    frame = shops().assign(cases=lambda x: x.cases + 2, price=lambda x: x.weekday / 4)
    entries = {"Stock": "stock level", "rest": ["week*", "price"]}
    spaces = load(frame, NAMES | {"observation": entries}).spaces
    assert [(f.path, f.shape) for f in spaces.fields] == [(("Stock",), ()), (("rest",), (2,))]
    assert (spaces.actions.sizes, spaces.actions.starts, spaces.inferred) == ((3,), (2,), True)
    box = load(frame, NAMES | {"action": ["cases", "price"]}).spaces.actions
    assert (box.low, box.high, box.dtype) == ((2, 0), (4, 1.25), "float32")
    assert dataset.read(frame, NAMES, kinds=["Box"]).spaces.actions.dtype == "int64"
    given = load(frame, NAMES, observation_space="Box(0, 300, [2])", action_space="Box(0, 9, [1])")
    assert given.spaces.actions.high == (9,) and not given.spaces.inferred
    with pytest.raises(UsageError, match=r"row 2, column cases: .* from 0 to 3, not 4"):
        load(frame, NAMES, action_space=gym.spaces.Discrete(4))


def test_a_space_is_read_as_python_writes_it_and_never_run():
    text = "Dict(a=Box(-inf, inf, (2,), float32), b=Tuple(Discrete(3, start=-1), MultiBinary(2)))"
    inner = gym.spaces.Tuple([gym.spaces.Discrete(3, start=-1), gym.spaces.MultiBinary(2)])
    expected = gym.spaces.Dict(a=gym.spaces.Box(-np.inf, np.inf, (2,)), b=inner)
    assert inference.parse_space(text, "x") == expected
    for wrong in ("7", "Discrete(-1)", "Box(0", "Discrete(len('abc'))"):
        with pytest.raises(UsageError, match="write a space like"):
            inference.parse_space(wrong, "x")


@pytest.mark.parametrize(
    ("change", "names", "message"),
    [
        (None, None, "no column action. Its columns are store, date, .* --columns="),
        (None, NAMES | {"reward": "proft"}, "no column proft. Did you mean profit"),
        (None, NAMES | {"rewrd": "profit"}, "Did you mean reward"),
        (None, NAMES | {"reward": ["profit", "cases"]}, "reward takes a column's name, not"),
        (None, NAMES | {"reward": "store"}, "row 0, column store: expected a number .* not 'Ulm'"),
        (lambda x: x.assign(done=0), NAMES, 'column done: .*"terminated": "done"'),
        (lambda x: x.assign(date="01/02/2024"), NAMES, "column date: .* like 2024-12-31"),
        (
            lambda x: x.iloc[[0, 1, 1, 2]].assign(cases=range(4)),
            NAMES,
            "row 2, column date: the step does not rise",
        ),
        (lambda x: x.replace({"profit": {2.5: np.nan}}), NAMES, "row 2, column profit: .* empty"),
    ],
)
def test_what_is_unclear_is_refused_with_the_fix(change, names, message):
    with pytest.raises(UsageError, match=message):
        load(change(shops()) if change else shops(), names)


def test_a_fault_is_found_by_file_and_line_far_into_a_csv(tmp_path, monkeypatch):
    monkeypatch.setattr("tfagents_lite.datasets.csv_files._CELLS", 20)
    shops().to_csv(tmp_path / "a.csv", index=False)
    text = (tmp_path / "a.csv").read_text().replace("Ulm,", '"U\nlm",').replace("\nK", "\n\nK")
    (tmp_path / "b.csv").write_text(text.replace(",203,", ",,"))
    line = 1 + text[: text.index(",203,")].count("\n")
    with pytest.raises(UsageError, match=f"b.csv, line {line}, column Stock level"):
        load(tmp_path, NAMES)


def test_an_action_that_its_mask_forbids_is_refused():
    log = dict(observation=[1, 2, 3], action=[0, 1, 0], reward=[1, 1, 1])
    assert load(log | {"action_mask": np.ones([3, 4])}).spaces.actions.sizes == (4,)
    with pytest.raises(UsageError, match=r"row 1, column action: .* mask allows"):
        load(log | {"action_mask": [[1, 0]] * 3})


@pytest.mark.parametrize("suffix", ["csv", "npz", "parquet"])
def test_too_much_for_memory_is_refused_unread(suffix, tmp_path, monkeypatch):
    path = tl.record(lambda x: 0, tmp_path / f"log.{suffix}", env="CartPole-v1")
    monkeypatch.setattr(tables, "available_memory", lambda: 3000)
    monkeypatch.setattr(tables.Table, "_chunks", None)
    with pytest.raises(UsageError, match=r"holds about .* GB of numbers, .* This machine has"):
        load(path)


@given(st.integers(1, 14), st.integers(2, 9), st.floats(0, 0.9))
def test_a_split_has_every_transition_once(stores, days, share):
    data = load(shops(days, range(stores)), NAMES | {"terminated": None})
    kept, held = data.split(share)
    assert sorted(x for part in (kept, held) if part.steps for x in moves(part)) == moves(data)
    assert stores < 10 or held.episodes == round(share * stores)


@pytest.fixture
def minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    import minari

    return minari


@pytest.mark.parametrize("env", ["CartPole-v1", "tests.toys:Everything"])
def test_what_we_write_loads_in_minari_and_reads_back_whole(env, minari, tmp_path):
    def first_allowed(observation, info):
        mask = spaces.allowed({f.name: np.array([f.read(observation, info)]) for f in spaces.masks})
        return spaces.actions.starts[0] + (0 if mask is None else int(mask.argmax()))

    spaces = resolve("ppo", env)[1].spaces
    folder = tl.record(first_allowed, "minari:mine/first-v0", env=env, episodes=3)
    ours = load(tl.record(first_allowed, tmp_path / "log.npz", env=env, episodes=3))
    theirs = minari.load_dataset("mine/first-v0")
    assert (theirs.total_episodes, theirs.total_steps) == (3, ours.steps)
    assert [sum(episode.rewards) for episode in theirs] == pytest.approx(ours.returns)
    assert all(episode.terminations[-1] or episode.truncations[-1] for episode in theirs)
    for source in ("minari:mine/first-v0", folder, theirs):
        assert load(source).fingerprint == ours.fingerprint
    assert resolve("ppo", env)[1].adopt(load(theirs).spaces)
    with pytest.raises(UsageError, match="exists"):
        tl.record(first_allowed, "minari:mine/first-v0", env=env)
    with pytest.raises(UsageError, match="which are: mine/first-v0"):
        load("minari:mine/second-v0")


PLAIN = dict(observation=[1, 2, 3, 4], action=[0, 1, 0, 1], reward=[1, 1, 1, 1])


def lengths(source, names=None):
    return np.diff(np.flatnonzero(np.append(load(source, names).stream.first, True))).tolist()


def test_a_star_takes_the_same_columns_in_every_file_and_no_action_or_reward(tmp_path):
    frame = pd.DataFrame(dict(s_temp=20, s_rpm=3000, s_order=[0, 1], s_pay=5, episode=0))
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.assign(s_pay=6).iloc[:, ::-1].to_csv(tmp_path / "b.csv", index=False)
    names = {"observation": "S_*", "action": "s_order", "reward": "s_pay"}
    assert load(tmp_path, names).stream.observation["observation"].tolist() == [[3000, 20]] * 4
    frame.rename(columns={"s_rpm": "s_load"}).to_csv(tmp_path / "c.csv", index=False)
    with pytest.raises(UsageError, match="s_load where another file has s_rpm"):
        load(tmp_path, names)


def test_utf_8_is_not_taken_for_a_windows_encoding(tmp_path):
    text = "place,obs,action,reward\nKöln,1,0,\N{MINUS SIGN}80.25\nKöln,2,1,1\n"
    (tmp_path / "a.csv").write_text(text, "utf-8")
    assert load(tmp_path / "a.csv").returns.tolist() == [-80.25]


def test_a_later_header_hides_no_rows(tmp_path):
    text = pd.DataFrame(PLAIN).to_csv(index=False)
    (tmp_path / "a.csv").write_text(text + pd.DataFrame(PLAIN | {"note": "x"}).to_csv(index=False))
    with pytest.raises(UsageError, match="line 6, column 4"):
        load(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("more", "names", "message"),
    [
        (dict(store=[0] * 4, worker_id=[0, 1, 0, 1]), {"episode": "store"}, '"env": null'),
        (dict(is_terminal=[0, 1, 0, 0]), None, '"terminated": "is_terminal"'),
        (dict(episode_starts=[1, 0, 1, 0]), None, "running sum"),
        (dict(step=[0, 1, 2, 0], terminated=[0, 0, 0, 1]), None, "row 3, .* does not rise"),
        (dict(episode=[0, 0, 1, 1], reward=[1, 1, np.nan, 1]), None, "row 2, .* must close"),
        (dict(episode=[0] * 4, next_observation=[9, 8, 7, 6]), None, "seldom"),
        (dict(day=[0, np.nan, 2, 3]), {"step": "day"}, "row 1, column day: expected a step"),
    ],
)
def test_episodes_are_not_joined_on_a_guess(more, names, message):
    with pytest.raises(UsageError, match=message):
        load(PLAIN | more, names)


@pytest.mark.parametrize(
    ("more", "expected", "notice"),
    [
        (dict(terminated=[0] * 4, done=[0, 1, 0, 0]), [2, 2], "2 of 4"),
        (dict(episode=[0] * 4, next_observation=[2.0001, 3, 4, 5]), [5], ""),
        (dict(next_observation=[2, np.nan, 4, np.nan], terminated=[0, 1, 0, 0]), [3, 2], "1 of 4"),
        (dict(episode=[0] * 4, reward=[1, np.nan, 1, 1]), [2, 2], "1 rows in mid-episode"),
        (dict(episode=[0] * 4, step=["4/1", "3/1", "2/1", "1/1"]), [4], "taken in their order"),
        (dict(episode=[0] * 4, step=[np.nan, 2, 1, 0], reward=[np.nan, 1, 1, 1]), [4], ""),
        (dict(episode=[0] * 4, step=pd.to_timedelta([1, 0, 3, 2], "s")), [4], "1 of 4"),
        (
            dict(timestep=[0.2, 0.1, 0.4, 0.3], timeout=30, obs="text", episode_id=[7]),
            [4],
            "1 of 4",
        ),
    ],
)
def test_other_ways_to_mark_episodes(more, expected, notice, caplog):
    assert lengths(PLAIN | more) == expected
    assert notice in caplog.text and bool(notice) == bool(caplog.text)


def test_the_users_keys_and_lists_give_the_spaces_their_form():
    log = PLAIN | dict(v=np.ones([4, 2]), action_price=[0.5] * 4, action_qty=[1] * 4)
    entries = {"größe (kg)": "observation", "lag_0": "observation", "all": ["v", "observation"]}
    fields = load(log, {"observation": entries}).spaces.fields
    assert {f.path[0]: f.shape for f in fields} == {"größe (kg)": (), "lag_0": (), "all": (3,)}
    del log["action"]
    mixed = load(log, action_space="Dict(price=Box(0, 1, [1]), qty=Discrete(2))")
    assert mixed.stream.action[1].tolist() == [0.5, 1]


def test_a_few_episodes_keep_their_endings_for_training():
    log = {name: x * 5 for name, x in (PLAIN | {"terminated": [0, 0, 0, 1]}).items()}
    assert [part.stream.terminal.sum() for part in load(log).split(0.2)] == [4, 1]
