"""Lays out a `Document` as HTML, through the templates in templates/."""

import base64
from collections.abc import Sequence

import jinja2
from markupsafe import Markup

from gpuwidget import __version__
from gpuwidget.report.document import COLOURS, Document, Picture, Section, percentage, pieces
from gpuwidget.report.svg import standalone
from gpuwidget.text import printable


def as_page(document: Document) -> str:
    """One file with no script and no link, so that it opens offline and survives e-mail."""
    return _TEMPLATES.get_template("page.html").render(document=document, version=__version__)


def as_notebook_output(sections: Sequence[Section]) -> str:
    """HTML for a cell's output, made only of what Jupyter keeps when it opens an untrusted notebook."""
    return _TEMPLATES.get_template("notebook.html").render(sections=sections)


def _data_uri(picture: Picture) -> str:
    image = standalone(picture.svg, picture.size)
    return f"data:image/svg+xml;base64,{base64.b64encode(image.encode()).decode()}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("gpuwidget.report"),
    autoescape=True,
    # Escaping leaves control characters alone, and some of those reverse the text that follows them.
    finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["COLOURS"] = COLOURS
_TEMPLATES.filters.update(
    kind=lambda value: type(value).__name__, pieces=pieces, percentage=percentage, data_uri=_data_uri
)
