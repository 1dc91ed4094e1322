import re

import pytest

from tests.helpers import ROOT
from tfagents_lite.cli import commands

PAGES = [ROOT / "README.md", ROOT / "BUILD_NOTES.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    f"{page.stem}-{i}": code
    for page in PAGES
    if page.parent.name == "docs"
    for i, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs_and_leaves_an_export(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLES[name], {"__name__": "__main__"})
    assert list(tmp_path.glob("runs/*/export/1/saved_model.pb"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_commands_exist(page):
    text = page.read_text()
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for command, rest in re.findall(r"python -m bin\.([a-z0-9_]+) ([^`#\n]*)", text):
        known = {*commands.find(command).options.__dataclass_fields__, "help"}
        assert set(re.findall(r"--(\w+)", rest)) <= known
