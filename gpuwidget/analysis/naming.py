"""How sentences and tables write lists, devices, ratios and shares of a GPU."""

import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from gpuwidget.units import DASH, quantity


def listed(names: Iterable[str], limit: int = 6) -> str:
    """Join names as "a, b and c", or as "a, b and 9 more" if there are over `limit`."""
    shown = list(dict.fromkeys(names))
    if len(shown) > limit:
        shown[limit - 1 :] = [f"{len(shown) - limit + 1} more"]
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else "".join(shown)


def quoted(labels: Iterable[object]) -> str:
    """Join labels as “a”, “b” and “c”."""
    return listed(f"“{label}”" for label in labels)


def device_names(devices: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """A name such as "GPU 5" or "Slice 0/1" for each id, with its node if there are several."""
    several_nodes = len({facts["node"] for facts in devices}) > 1
    names = {}
    for facts in devices:
        number = facts["index"] or facts["device"].partition(":")[2] or facts["device"]
        name = f"{'Slice' if facts['kind'] == 'slice' else 'GPU'} {number}"
        names[facts["device"]] = f"{name} on {facts['node']}" if several_nodes else name
    return names


def percent(value: float) -> str:
    """A percentage as findings write it."""
    return quantity(value, "%")


def fraction(share: float) -> str:
    """A share of a GPU as 1/7, or as a decimal if no simple fraction is exact."""
    if math.isnan(share):
        return DASH
    exact = Fraction(share).limit_denominator(8)
    return str(exact) if math.isclose(exact, share, rel_tol=1e-3) else f"{share:.2f}"


def share_in_words(share: float) -> str:
    """A share of a GPU for a sentence, such as half a GPU."""
    words = {"1": "a whole GPU", "1/2": "half a GPU", "1/4": "a quarter of a GPU"}
    number = fraction(share)
    return words.get(number) or (f"{number} of a GPU" if share < 1 else f"{number} GPUs")


def ratio(value: float) -> str:
    """A time or a cost relative to another, such as "1.30×". An unknown one is a dash."""
    return DASH if math.isnan(value) else f"{value:.{3 if value < 0.1 else 2 if value < 100 else 0}f}×"


def latency(seconds: float) -> str:
    """The length of a span, in milliseconds if it is under a second."""
    return f"{quantity(1000 * seconds, 'count')} ms" if seconds < 1 else quantity(seconds, "s")
