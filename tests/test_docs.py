import re
import shlex
import sys

import pytest

import tfagents_lite
from tests.helpers import ROOT
from tfagents_lite import agents
from tfagents_lite.cli import commands, reference
from tfagents_lite.core.options import parsed
from tfagents_lite.settings import registry

PAGES = [ROOT / "README.md", ROOT / "BUILD_NOTES.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    page.stem: blocks
    for page in PAGES
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_pages_examples_run_and_leave_an_export(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(agents, "__path__", [*agents.__path__, str(tmp_path)])
    for code in EXAMPLES[name]:
        if module := re.match(r"# tfagents_lite/agents/(\w+)\.py", code):
            (tmp_path / f"{module[1]}.py").write_text(code)
            monkeypatch.delitem(sys.modules, f"{agents.__name__}.{module[1]}", raising=False)
        else:
            exec(code, {"__name__": "__main__"})
    assert list(tmp_path.glob("runs/*/export/1/saved_model.pb"))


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
    assert (ROOT / "docs" / "flags.md").read_text() == reference.page()


def test_every_public_name_is_listed():
    listed = set(re.findall(r"`(\w+)", (ROOT / "docs" / "runs.md").read_text()))
    assert set(tfagents_lite.__all__) <= listed
