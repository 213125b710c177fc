"""The Save button's choice of a file, which is stricter than `Recording.save`, since a slip is easier there."""

from pathlib import Path

from gpuwidget.errors import Error
from gpuwidget.recording import files


def button_target(typed: Path) -> Path:
    """Adds `.parquet` where it is missing, and refuses the name of a run that is not sealed yet."""
    if not typed.name.removesuffix(".parquet").strip():
        raise Error("A recording needs a name, such as run.parquet.")
    named = files.parquet_target(typed)
    path = named if named.suffix == ".parquet" else files.parquet_target(f"{named}.parquet")
    if files.journal_path(path).exists():
        raise Error(f"A run is being recorded to {path.name}, or was cut short there. Choose another name.")
    return path
