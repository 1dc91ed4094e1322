import shlex
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfagents_lite import UsageError
from tfagents_lite.agents.ppo import PPOConfig
from tfagents_lite.cli import flag_files, flags


def read(folder, text, encoding="utf-8", newline="\n"):
    (folder / "flags").write_text(text, encoding, newline=newline)
    return flags.parse([PPOConfig], ["--flagfile", str(folder / "flags")])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('--logdir="runs/my run"', {"logdir": "runs/my run"}),
        ("--logdir=a  # Ada's note", {"logdir": "a"}),
        ("// A note\n  # Another\n--logdir=run#3", {"logdir": "run#3"}),
        ("# In C:\\runs\\\n--seed=3", {"seed": "3"}),
        ("--wrappers=A(k='v', j=2),B  # A note", {"wrappers": "A(k='v', j=2),B"}),
        ("--env CartPole-v1", {"env": "CartPole-v1"}),
        ("--gamma=0.5 --recurrent \\\n --seed=2", {"gamma": "0.5", "recurrent": True, "seed": "2"}),
        ("""--env_kwargs='{"a":\n 1}'""", {"env_kwargs": '{"a":\n 1}'}),
        ('--env_kwargs={"a": "b c"}', {"env_kwargs": '{"a": "b c"}'}),
        ("--wrappers=A(k='v'), B(1, 2)", {"wrappers": "A(k='v'), B(1, 2)"}),
        ("--wrappers=A(1) --env_kwargs={}", {"wrappers": "A(1)", "env_kwargs": "{}"}),
    ],
)
def test_lines_are_read_as_a_shell_would(text, expected, tmp_path):
    assert read(tmp_path, text) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_as_any_editor_saves_it(encoding, tmp_path):
    given = read(tmp_path, "--logdir=première\n--seed=1\n", encoding, "\r\n")
    assert given == {"logdir": "première", "seed": "1"}


@given(st.text("ab #'\"\\=é{}", min_size=1))
def test_any_quoted_value_comes_back(tmp_path_factory, value):
    text = f"--seed=1 --logdir={shlex.quote(value)}  # A note\n"
    assert read(tmp_path_factory.mktemp("flags"), text)["logdir"] == value


def test_a_file_may_name_another_and_the_agent(tmp_path):
    (tmp_path / "inner").write_text(f"--seed=1 --gamma=1 --flagfile={tmp_path / 'flags'}")
    assert read(tmp_path, f"--flagfile={tmp_path / 'inner'}\n--seed=2") == {
        "seed": "2",
        "gamma": "1",
    }
    (tmp_path / "own").write_text("--agent 'mine:Mine'")
    assert flags.value_of("agent", [f"--flagfile={tmp_path / 'own'}"]) == "mine:Mine"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('--logdir="a', "No closing quotation"),
        ("--logdir=\N{LEFT DOUBLE QUOTATION MARK}a", "curly quote"),
        ("--logdir=my run", "quote a value with spaces"),
    ],
)
def test_what_a_shell_would_misread_is_named(text, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, text)


def test_on_windows_a_backslash_belongs_to_its_path(tmp_path, monkeypatch):
    monkeypatch.setattr(flag_files, "os", types.SimpleNamespace(name="nt"))
    path = tmp_path / "flags.txt"
    path.write_text('--logdir=C:\\runs\\new\\\n--init_from="D:\\my runs\\" \\\n --seed=2')
    words = list(flag_files.expanded([f"--flagfile={path}"]))
    assert words == ["--logdir=C:\\runs\\new\\", "--init_from=D:\\my runs\\", "--seed=2"]
