"""Prepares the docstrings for the site. They are written for `help()`, and so have no Markdown fences or links."""

import re
from typing import Any

import griffe


class ForTheSite(griffe.Extension):
    """Sets each example as code, and turns each mention of a page of the manual into a link."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            text = re.sub(r"\bdocs/[\w-]+\.md", r"[\g<0>](\g<0>)", obj.docstring.value)
            obj.docstring.value = re.sub(
                r"^Example:\n((?: {4}.*\n?|\n)+)", _as_code, text, flags=re.MULTILINE
            )


def _as_code(example: re.Match[str]) -> str:
    code = re.sub(r"^ {4}", "", example[1].rstrip(), flags=re.MULTILINE)
    return f"```{'pycon' if code.startswith('>>>') else 'python'}\n{code}\n```\n\n"
