"""A run's headline numbers in the form that experiment trackers take."""

import math
import re

from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.figures.tables import breakdown


def scalars(figures: Figures) -> dict[str, float]:
    """Plain numbers under names that every tracker accepts, without the unknown. `Recording.scalars` lists them."""
    found = {
        "duration": figures.seconds,
        "gpu_hours": figures.gpu_hours,
        "speed": figures.rate(),
        **{name: figures.mean(name) for name in ("busy", "sm_active", "tensor_active", "dram_active")},
        "peak_memory": figures.peak_memory,
        "energy": figures.energy,
    }
    for speed in figures.timeline.speeds:
        unit = re.sub(r"\W", "_", speed.unit)  # MLflow refuses most punctuation.
        found |= {f"speed_{unit}": speed.rate, f"energy_per_{unit}": figures.joules_per_unit(speed)}
    if figures.timeline.has_reports:
        found |= {f"share_{part}": share for part, share in breakdown(figures.timeline)["share"].items()}
    return {name: float(value) for name, value in found.items() if math.isfinite(value)}
