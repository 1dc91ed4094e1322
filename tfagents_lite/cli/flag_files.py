"""Reads `--flagfile` as a shell reads a command."""

from __future__ import annotations

import io
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.text import decoded

# Comments are matched here, because `shlex` would start one at a # in the middle of a word.
_COMMENT = re.compile(r"\s*(#|//).*")
# absl's own files have one flag to a line and no quoting, so JSON and wrappers may be unquoted.
_BARE = re.compile(r"""\s*(--(wrappers|[\w-]*kwargs|grid|search)=(?!['"])((?!\s+(--|#)).)*)""")


def _words(text: str) -> Iterator[str]:
    text = re.sub(r"\r\n?", "\n", text)
    windows = os.name == "nt"  # On Windows a backslash belongs to a path, and escapes nothing.
    continuation = r"(?<=\s)\\\n" if windows else r"\\\n"  # `shlex` would keep the newline.
    text = re.sub(rf"((?:^|\s)#.*)|{continuation}", lambda found: found[1] or "", text)
    stream = io.StringIO(text)
    lexer = shlex.shlex(stream, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", "" if windows else "\\"
    lexer.whitespace += "\N{NO-BREAK SPACE}"
    while True:
        if comment := _COMMENT.match(text, stream.tell()):
            stream.seek(comment.end())
        elif bare := _BARE.match(text, stream.tell()):
            stream.seek(bare.end())
            yield bare[1].rstrip()
        elif (word := lexer.get_token()) is None:
            return
        else:
            yield word


def expanded(argv: Iterable[str], within: tuple[Path, ...] = ()) -> Iterator[str]:
    """Yields the arguments, with each `--flagfile` replaced by the arguments in its file."""
    words = iter(argv)
    for word in words:
        name, equals, value = word.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield word
            continue
        path = Path(value if equals else next(words, "")).expanduser()
        if path.resolve() in within:
            continue
        try:
            if "\0" in (text := decoded(path.read_bytes())):
                raise ValueError("it is not text")
            if curly := re.search("=[\u2018\u2019\u201c\u201d]", text):
                raise ValueError(f"{curly[0][1]} is a curly quote; type a straight one")
            inner = list(_words(text))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise UsageError(f"--flagfile={path} cannot be read: {cause}.") from None
        yield from expanded(inner, (*within, path.resolve()))
