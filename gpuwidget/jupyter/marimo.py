"""What differs in marimo, which shows widgets but has no IPython."""

import sys
from typing import Any


def in_marimo() -> bool:
    """Whether a cell of a marimo notebook is running. It never imports marimo."""
    marimo = sys.modules.get("marimo")
    return marimo is not None and marimo.running_in_notebook()


def show(widget: Any) -> None:
    """Put a widget into the running cell's output at once, so that it shows while the cell goes on."""
    sys.modules["marimo"].output.append(widget)


def has_removed(widget: Any) -> bool:
    """Whether marimo has run the widget's cell again or deleted it. It then closes the comm, and tells nobody."""
    return in_marimo() and getattr(widget.comm, "_closed", False)
