"""Sphinx's settings, for `make docs`. Its root is the project's, so that links hold in both."""

from typing import Any

from tfagents_lite.settings.keyword_help import KEYWORDS

project = html_title = "tfagents_lite"
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "BUILD_NOTES.md", "docs/**.md", "docs/*.rst"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
default_role = "literal"
myst_heading_anchors = 3
myst_enable_extensions = ["html_image"]
add_module_names = False
toc_object_entries_show_parents = "hide"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True


def _without_keywords(app: Any, what: str, name: str, thing: Any, options: Any, lines: Any) -> None:
    """Each agent has about sixty, which its page of flags lists."""
    if KEYWORDS in lines:
        del lines[lines.index(KEYWORDS) :]


def _short_signature(app: Any, what: str, name: str, thing: Any, *_: Any) -> Any:
    return ("(env=None, **options)", None) if what == "class" and ".agents." in name else None


def setup(app: Any) -> None:
    app.connect("autodoc-process-docstring", _without_keywords, priority=100)
    app.connect("autodoc-process-signature", _short_signature)
