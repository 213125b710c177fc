"""Pairs the events that begin and finish spans."""

from dataclasses import dataclass, fields
from typing import Any

from gpuwidget.journal.protocol import Event


@dataclass(slots=True)
class Span:
    """A cell or a `gw.span` block. `end` is None while it is open."""

    name: str
    kind: str
    start: float
    end: float | None = None
    parent: str | None = None
    execution_count: int | None = None
    source_hash: str | None = None
    text: str | None = None
    error: str | None = None
    """The type of the exception that ended it."""

    def row(self) -> dict[str, Any]:
        """Its fields by name."""
        return {name: getattr(self, name) for name in _FIELDS}


_FIELDS = {entry.name for entry in fields(Span)}


class OpenSpans(dict[object, Span]):
    """The spans that have begun and not finished, by id."""

    def apply(self, event: Event) -> list[Span]:
        """Take in an event, and return the spans that it finishes."""
        given = event.fields
        if event.name == "begin":
            self[given["id"]] = Span(
                start=event.time, **{name: given[name] for name in _FIELDS & given.keys()}
            )
        elif event.name == "finish" and given["id"] in self:
            span = self.pop(given["id"])
            span.end, span.error = event.time, given.get("error")
            return [span]
        elif event.name == "spans":
            times = [max(0.0, event.time - ago / 1e6) for ago in given["ago"]]
            name, parent = given["name"], given.get("parent")
            return [Span(name, "span", *pair, parent) for pair in zip(times[::2], times[1::2], strict=True)]
        return []
