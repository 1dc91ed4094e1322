"""Logs as people save them load as a clean one does, or say what is unclear."""

import gzip

import numpy as np
import pandas as pd
import pytest

import tfagents_lite as tl
from tests.datasets.test_loading import NAMES, PLAIN, moves, shops, whole
from tfagents_lite import UsageError
from tfagents_lite.core.lazy import tf

load = tl.datasets.load


def saved(folder, text, encoding="utf-8"):
    (folder / "log.csv").write_text(text, encoding)
    return folder / "log.csv"


def races():
    """Each step costs 1, and the last of an episode pays 100."""
    rows = [(e, t, t % 2, 100 if t == 19 else -1) for e in "abcd" for t in range(20)]
    return pd.DataFrame(rows, columns=["episode", "observation", "action", "reward"])


def test_last_rows_that_pay_like_no_others_are_asked_about():
    with pytest.raises(UsageError, match=r'Do episodes end there for good\? .*"terminated": true'):
        load(races())
    data = load(races(), {"terminated": True})
    assert data.returns.tolist() == [81] * 4 and data.stream.terminal.sum() == 4
    assert load(races(), {"terminated": None}).returns.tolist() == [-19] * 4


@pytest.mark.parametrize("heading", ["Terminated (0/1)", "is_terminated", "TERMINATED [bool]"])
def test_an_ending_is_found_under_a_longer_heading(heading):
    frame = races().assign(**{heading: lambda x: x.reward > 0})
    assert load(frame.rename(columns={"reward": "Reward (EUR)"})).returns.tolist() == [81] * 4


@pytest.mark.parametrize("heading", ["done_flag", "Done?", "Episode done (y/n)", "game_over"])
def test_what_may_be_an_ending_is_asked_about(heading):
    with pytest.raises(UsageError, match="if it marks the actions that ended an episode"):
        load(races().assign(**{heading: lambda x: x.reward > 0}))


@pytest.mark.parametrize(
    "times", [lambda x: x, lambda x: x.dt.strftime("%d.%m.%Y"), lambda x: x.dt.day_of_year]
)
def test_rows_with_the_newest_first_are_asked_about(times):
    frame = shops().assign(timestamp=lambda x: times(x.date)).drop(columns="date")
    names = {role: x for role, x in NAMES.items() if role != "step"}
    assert moves(load(frame, names)) == whole()
    with pytest.raises(UsageError, match=r'runs backwards.*"step": "timestamp"'):
        load(frame[::-1], names)
    assert moves(load(frame[::-1], names | {"step": "timestamp"})) == whole()


@pytest.mark.parametrize("second", ['"closed', 'a 5" pipe', ""])
def test_a_lone_quote_is_named_by_its_line(second, tmp_path):
    notes = ["", '"urgent', *[""] * 9, second, *[""] * 6]
    lines = shops().to_csv(index=False).splitlines()
    text = "".join(f"{line},{note}\n" for line, note in zip(lines, ["note", *notes], strict=True))
    with pytest.raises(UsageError, match="line 3: a quote"):
        load(saved(tmp_path, text), NAMES)
    assert (
        moves(
            load(
                saved(tmp_path, text.replace('"urgent', '"two\nlines"').replace('"closed', "")),
                NAMES,
            )
        )
        == whole()
    )


@pytest.mark.parametrize("step", ["date", None])
def test_rows_that_are_there_twice_count_once(step, tmp_path, caplog):
    names, frame = NAMES | {"step": step}, shops().assign(profit=lambda x: x.profit / 3)
    frame.to_csv(tmp_path / "log.csv", index=False)
    frame.astype({"profit": "float32"}).to_parquet(tmp_path / "log.parquet")
    overlapping = pd.concat(
        [frame[:12], frame[6:].iloc[:: -1 if step else 1].iloc[::-1], frame[:6]]
    )
    for source in (
        tmp_path,
        pd.concat([frame, frame]),
        overlapping if step else pd.concat([frame, frame[:6]]),
    ):
        assert load(source, names).steps == 15
    assert caplog.text.count("rows are there twice, and count once") == 3


def test_a_small_env_that_repeats_itself_keeps_every_row(caplog):
    log = dict(
        observation=[0, 1] * 30, action=[1, 0] * 30, reward=[0, 1] * 30, terminated=[0, 1] * 30
    )
    assert load(log).steps == load(log | {"episode": np.arange(60) // 2}).steps == 60
    assert "twice" not in caplog.text


@pytest.mark.parametrize("suffix", ["csv", "parquet", None])
def test_a_column_in_two_roles_is_exact_in_each(suffix, tmp_path):
    frame = shops().assign(
        store=lambda x: 40012301 + x.index // 6, date=lambda x: 1_800_000_000 + 30 * (x.index % 6)
    )
    if suffix:
        getattr(frame, f"to_{suffix}")(tmp_path / f"log.{suffix}")
    data = load(tmp_path if suffix else frame[::-1], NAMES | {"observation": ["store", "date"]})
    assert data.episodes == 3
    assert (
        sorted(data.stream.observation["observation"].tolist())
        == frame[["store", "date"]].to_numpy().tolist()
    )


def test_large_action_ids_stay_apart():
    data = load(PLAIN | {"action": [40012301, 40012302, 40012303, 40012301]})
    assert data.stream.action[1:].tolist() == [40012301, 40012302, 40012303]


@pytest.mark.parametrize(("reward", "message"), [("1,5", "expected a number"), ("1", "thousands")])
def test_a_step_with_a_thousands_separator_is_refused_as_any_number_is(reward, message, tmp_path):
    rows = (f"0;{step};1;0;{reward}\n" for step in ("990", "999", "1.000"))
    with pytest.raises(UsageError, match=f"line 4, column step: .*{message}"):
        load(saved(tmp_path, "episode;step;observation;action;reward\n" + "".join(rows)))


def test_headings_that_differ_in_punctuation_or_break_over_lines(tmp_path):
    frame = shops().rename(columns={"profit": "Margin ($)", "Stock level": "Stock\nlevel"})
    text = frame.assign(**{"Margin (%)": 7}).to_csv(index=False)
    path = saved(tmp_path, f"Stock level, cases, Margin ($)\nWeek 9, 2024\n\n{text}")
    assert moves(load(path, NAMES | {"reward": "margin ($)"})) == whole()
    with pytest.raises(UsageError, match=r"two columns named Margin \(\$\) and Margin \(%\)"):
        load(path, NAMES | {"reward": "margin"})


def with_title(frame, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame([["Notes"]]).to_excel(book, sheet_name="about")
        pd.DataFrame([["Orders, spring"]]).to_excel(
            book, sheet_name="log", header=False, index=False
        )
        frame.to_excel(book, sheet_name="log", startrow=2, index=False)


def dated(form):
    return lambda frame, path: frame.to_csv(path, date_format=form, index=False)


WRITERS = {
    "log.xlsx": with_title,
    "log.csv.gz": lambda frame, path: path.write_bytes(
        gzip.compress(frame.to_csv().encode("cp1252"))
    ),
    "log.jsonl": lambda frame, path: frame.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
    "german.csv": dated("%d.%m.%Y"),
    "american.csv": dated("%m/%d/%Y %I:%M %p"),
    "british.csv": dated("%d/%m/%y"),
    "words.csv": dated("%d %b %Y"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_other_formats_and_dates_load_the_same(name, tmp_path):
    WRITERS[name](shops()[::-1], tmp_path / name)
    assert moves(load(tmp_path / name, NAMES)) == moves(load(tmp_path, NAMES)) == whole()


def test_dates_that_can_be_read_two_ways_are_asked_about(tmp_path):
    frame = shops().assign(date=lambda x: x.date + pd.Timedelta(days=4))
    dated("%d/%m/%Y")(frame, tmp_path / "log.csv")
    with pytest.raises(UsageError, match=r"02/03/2024 may have its day or its month first"):
        load(tmp_path, NAMES)
    assert moves(load(tmp_path, NAMES | {"date_format": "%d/%m/%Y"})) == whole()


@pytest.mark.parametrize("action", ["1", "buy"])
@pytest.mark.parametrize("empty", ["NA", "null", "N/A"])
def test_a_closing_row_may_say_that_its_cells_are_empty(action, empty, tmp_path):
    text = f"observation,action,reward\n1,{action},2\n2,{action},3\n3,{empty},{empty}\n"
    data = load(saved(tmp_path, text))
    assert data.returns.tolist() == [5] and data.spaces.actions.sizes == (1,)


@pytest.mark.parametrize("closing", [None, [None, None]])
def test_parquet_lists_may_hold_nulls(closing, tmp_path):
    log = dict(observation=[1, 2, 3], action=[[0.5, 1], [0, 2], closing], reward=[1, 2, None])
    pd.DataFrame(log).to_parquet(tmp_path / "log.parquet")
    assert load(tmp_path).stream.action[1:].tolist() == [[0.5, 1], [0, 2]]


def test_a_windows_letter_far_into_a_file(tmp_path):
    rows = "".join(f"{i},Paris,0,1\n" for i in range(100_000)) + "1,Orléans,0,1\n2,Paris,0,1\n"
    path = saved(tmp_path, f"observation_0,observation_1,action,reward\n{rows}", "cp1252")
    assert path.stat().st_size > 2**20
    assert load(path).spaces.fields[1].labels == ("Orléans", "Paris")


def test_a_column_that_is_numbered_far_beyond_the_others_is_named():
    log = dict(observation_0=[1, 2], observation_1700000000=[1, 2], action=[0, 1], reward=[1, 1])
    with pytest.raises(UsageError, match="column observation_1700000000: it is numbered like"):
        load(log)


def offers(actions, rows=600):
    """Each segment has its own best offer. Some hashes look like numbers."""
    random = np.random.default_rng(0)
    segment, offer = random.integers(3, size=(2, rows))
    return pd.DataFrame(
        {
            "age": random.normal(40, 9, rows),
            "segment": np.array(["007", "a3f9", "c0de"])[segment],
            "offer": np.array(actions)[offer],
            "margin": 1.0 * (segment == offer),
            "terminated": True,
        }
    )


OFFERS = {"observation": ["age", "segment"], "action": "offer", "reward": "margin"}


@pytest.mark.slow
@pytest.mark.parametrize("actions", [["none", "coupon", "call"], [101, 205, 999]])
@pytest.mark.usefixtures("without_xla")
def test_the_policy_and_its_export_take_and_give_the_users_own_values(actions, tmp_path):
    offers(actions).to_csv(tmp_path / "log.csv")
    options = dict(
        dataset=tmp_path / "log.csv", columns=OFFERS, hidden_sizes=16, learning_rate=0.02
    )
    run = tl.train("cql", logdir=tmp_path / "run", total_steps=300, progress=False, **options)
    agent, policy, segments = tl.load(run), tl.load_policy(run), ["007", "a3f9", "c0de"]
    for act in (agent.predict, policy):
        assert [act([40, segment]) for segment in segments] == actions
        assert act(offers(actions).iloc[0][["age", "segment"]]) in actions
        with pytest.raises(UsageError, match="observation_1 is 'new', and the logs had only"):
            act([40, "new"])
    model = tf.saved_model.load(str(run.export))
    inputs = dict(observation_0=tf.fill([3], 40.0), observation_1=tf.constant(segments))
    expected = [x.encode() if isinstance(x, str) else x for x in actions]
    for serve in (model.signatures["serving_default"], lambda **x: agent.model(x)):
        assert serve(**inputs)["action"].numpy().tolist() == expected
    assert tl.evaluate(run, updates=300).mean_return == pytest.approx(1, abs=0.15)


def test_whole_numbers_are_categories_if_inputs_says_so():
    frame = offers([0, 1, 2]).assign(segment=lambda x: 1000 * x.offer + 7)
    field = load(frame, OFFERS, inputs={"Segment": "category"}).spaces.fields[1]
    assert field.labels == (7, 1007, 2007)


def test_a_policy_with_action_codes_plays_the_env_that_has_them():
    import gymnasium as gym

    from tests.toys import Toy

    class Coded(Toy):
        action_space = gym.spaces.Discrete(1000)

        def pay(self, action):
            return action

    log = dict(observation=np.ones((6, 1)), action=[101, 205, 999] * 2, reward=np.arange(6))
    agent = tl.agents.BC(dataset=log, hidden_sizes=2)
    assert agent.evaluate(Coded(), episodes=1).returns == (5 * agent.predict([1.0]),)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (lambda x: [f"${age:.2f}" for age in x.age], "amounts as text"),
        (lambda x: "2024-01-0" + (x.index % 9 + 1).astype(str), "dates or times"),
        (lambda x: np.where(x.age > 40, "Mon", "mon"), "both 'Mon' and 'mon'"),
        (lambda x: "note " + x.index.astype(str), "seldom repeats"),
        (lambda x: np.where(x.index == 5, "fourty", "40"), "row 5, .* not 'fourty'"),
    ],
)
def test_text_that_is_no_category_is_refused(values, message):
    with pytest.raises(UsageError, match=message):
        load(offers([0, 1, 2]).assign(segment=values), OFFERS)


@pytest.mark.parametrize(
    ("separator", "written"),
    [(",", '"-1,121.5"'), (";", "-1.121,5"), (";", "-1\xa0121,5"), ("\t", "-1'121.5")],
)
def test_thousands_separators_that_leave_no_doubt_are_read(separator, written, tmp_path):
    rows = ["observation|action|reward|terminated", "0|0|1|0", f"1|1|{written}|1"]
    text = "\n".join(rows).replace("|", separator)
    assert load(saved(tmp_path, text)).returns.tolist() == [-1120.5]


def test_a_number_with_two_groups_shows_that_a_point_is_no_decimal_mark(tmp_path):
    text = "observation,action,reward,terminated\n0,0,1.234,0\n1,1,1.234.567,1"
    with pytest.raises(UsageError, match="line 2, column reward"):
        load(saved(tmp_path, text))


@pytest.mark.parametrize("twin", ["cafe\N{COMBINING ACUTE ACCENT}", "café.", "CAFÉ", "\uff43afé"])
def test_two_spellings_of_one_category_are_refused(twin):
    frame = races().assign(action=["café", twin, "tea", "tea"] * 20, terminated=0)
    with pytest.raises(UsageError, match="Spell each category in one way"):
        load(frame)


def test_an_episodes_label_is_the_same_with_another_kind_of_space():
    frame = races().assign(episode=lambda x: "shop " + x.episode, terminated=lambda x: x.reward > 0)
    frame.loc[0, "episode"] = "shop\xa0a"
    assert load(frame).returns.tolist() == [81] * 4


@pytest.mark.parametrize("line", ["[1, 2]", '{"reward": 1'])
def test_a_line_that_is_no_json_object_is_named(line, tmp_path):
    (tmp_path / "log.jsonl").write_text(f'{{"reward": 0}}\n\n{line}\n')
    with pytest.raises(UsageError, match="line 3: expected a JSON object"):
        load(tmp_path / "log.jsonl")
