import doctest
import inspect
import pkgutil
import re
import shlex

import gymnasium as gym
import numpy as np
import pytest

import tfagents_lite
from tests.helpers import ROOT, run_example
from tfagents_lite.cli import commands, flags, reference, stubs
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.options import offered, parsed
from tfagents_lite.settings import registry

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    page.stem: blocks
    for page in PAGES
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.usefixtures("without_xla", "brief_cloning")
def test_a_pages_examples_run_and_leave_an_export(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "__main__"}
    for code in EXAMPLES[name]:
        if name == "tutorial":  # Its blocks make one program, which must beat a rule.
            exec(code, scope)
        else:
            run_example(code, dict(scope))
    assert list(tmp_path.glob("**/1/saved_model.pb"))


def public():
    """Each public name with what it stands for. Other examples use the run of `train`'s."""
    yield "train", tfagents_lite.train
    for name in tfagents_lite.__all__:
        found = getattr(tfagents_lite, name)
        if inspect.ismodule(found):
            yield from ((inner, getattr(found, inner)) for inner in found.__all__)
        elif name not in ("train", "__version__"):
            yield name, found


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
def test_every_docstrings_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {"tl": tfagents_lite, "tf": tf, "keras": keras, "np": np, "gym": gym}
    runner, parser = doctest.DocTestRunner(), doctest.DocTestParser()
    for name, thing in public():
        methods = filter(inspect.isfunction, vars(thing).values()) if name == "Agent" else ()
        for text in (x.__doc__ or "" for x in (thing, *methods)):
            example = parser.get_doctest(text, scope, name, None, 0)
            runner.run(example, clear_globs=False)
            scope = example.globs
    assert runner.failures == 0 < runner.tries


def test_every_public_name_has_a_docstring_with_an_example():
    for name, thing in public():
        assert "Example:" in thing.__doc__, name
        if inspect.isfunction(thing):
            assert "Args:" in thing.__doc__, name
            returns = inspect.signature(thing).return_annotation != "None"
            assert ("Returns:" in thing.__doc__) == returns, name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere_and_commands_parse(page):
    text = page.read_text().replace("\\\n", " ")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
        assert not anchor or anchor in anchors, anchor
    for name, rest in re.findall(r"^python -m bin\.([a-z0-9_]+) (.*)", text, re.M):
        command = commands.find(name)
        given = command.parse(shlex.split(rest, comments=True))
        given.pop(command.rest, None)
        if command.passes_on:
            own = command.options.__dataclass_fields__
            passed = {name: given.pop(name) for name in list(given) if name not in own}
            parsed(registry.find(given["agent"]).Config, passed)
        parsed(command.options, given)


def test_the_flag_reference_is_current():
    written = [ROOT / "docs" / "flags.md", *ROOT.glob("docs/flags/*")]
    assert {path: path.read_text() for path in written} == reference.pages(ROOT / "docs")


@pytest.mark.parametrize("agent", registry.names())
def test_an_agents_help_starts_with_about_a_dozen_main_flags(agent):
    text = flags.help_text(registry.find(agent).Config, "train")
    main, others = (set(re.findall(r"^  --(\w+)", x, re.M)) for x in text.split("Other flags:"))
    assert {"logdir", "total_steps"} <= main and 6 <= len(main) <= 14
    assert main | others == {field.name for field in offered(registry.find(agent).Config)}


def test_the_stubs_for_editors_are_current():
    assert (ROOT / "tfagents_lite" / "agents" / "__init__.pyi").read_text() == stubs.stubs()


def test_every_public_name_has_an_entry_in_the_reference_and_every_entry_exists():
    text = (ROOT / "docs" / "api.rst").read_text()
    directives, module, documented = (
        "\\w*module|autoclass|autofunction|autoexception",
        "",
        [],
    )
    for directive, name in re.findall(rf"^\.\. ({directives}):: ([\w.]+)$", text, re.M):
        if directive.endswith("module"):
            module = name
        else:
            whole = name if name.startswith("tfagents_lite.") else f"{module}.{name}"
            documented.append(pkgutil.resolve_name(whole))
    assert [name for name, thing in public() if thing not in documented] == []
