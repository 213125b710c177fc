"""Values as people read them. An unknown value is a dash."""

import math

DASH = "—"
MIB = 1 << 20
GIB = 1 << 30


def quantity(value: float | None, unit: str) -> str:
    """Format a value in one of the metric table's units, or in seconds ("s")."""
    if value is None or math.isnan(value):
        return DASH
    if unit == "s":
        return _duration(value)
    if unit == "B":
        return f"{value / GIB:.1f} GiB" if value >= GIB else f"{value / MIB:.0f} MiB"
    if unit == "B/s":
        return f"{value / 1e9:.1f} GB/s" if value >= 1e9 else f"{value / 1e6:.1f} MB/s"
    if unit == "J":
        watt_hours = value / 3600
        if watt_hours >= 1000:
            return f"{watt_hours / 1000:.1f} kWh"
        return f"{watt_hours:.{2 if watt_hours < 1 else 1}f} Wh"
    if unit == "bits":
        return hex(int(value))
    # A little activity must not look like none.
    return f"{value:.2g} {unit}" if 0 < value < 1 else f"{value:.0f} {unit}"


def _duration(seconds: float) -> str:
    if seconds < 600:
        return f"{seconds:.{2 if seconds < 10 else 1 if seconds < 100 else 0}f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60} h {minutes % 60:02} min" if minutes >= 60 else f"{minutes} min {rest:02} s"
