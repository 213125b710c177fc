"""The static picture and summary that a saved notebook keeps in place of the live panel."""

import base64
import html
import json
import os
import subprocess
import time
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from gpuwidget.cache import log_to_stderr, open_log
from gpuwidget.jupyter.registry import PanelEntry
from gpuwidget.sampling.children import child_environment, python_command

if TYPE_CHECKING:
    from gpuwidget.recording.model import Recording


def placeholder(panel_id: str) -> dict[str, str]:
    """An output for the time before the first picture."""
    return _output(panel_id, "", f"gpuwidget: the panel was opened on {_now()}. No picture was taken yet.")


def draw(recording: "Recording", panel_id: str, *, live: bool) -> dict[str, str]:
    """An output with the picture. `live` says that the run goes on."""
    from gpuwidget.report.summary import summary_text
    from gpuwidget.report.svg import picture

    taken = f"Picture taken on {_now()}" + (", while the run went on." if live else ".")
    if recording.samples.empty:
        return _output(panel_id, "", "\n".join(["gpuwidget: no samples.", *recording.notes, taken]))
    # An untrusted notebook loses inline SVG, but keeps a data URI.
    data = base64.b64encode(picture(recording).encode()).decode()
    image = f'<img alt="GPU activity and memory over time" src="data:image/svg+xml;base64,{data}">'
    return _output(panel_id, image, f"{summary_text(recording, brief=True)}\n{taken}")


def _now() -> str:
    return time.strftime("%Y-%m-%d at %H:%M:%S %Z")


def _output(panel_id: str, image: str, text: str) -> dict[str, str]:
    """The picture as HTML and as text. Its CSS class lets a live view of the same panel hide it."""
    page = f'<div class="gw-picture gw-picture-{panel_id}">{image}<pre>{html.escape(text)}</pre></div>'
    return {"text/html": page, "text/plain": text}


def draw_in_child(entry: PanelEntry) -> tuple[dict[str, str], float]:
    """The output, and the CPU seconds that it took. Reading all the samples in the kernel would slow its cell."""
    settings = {name: getattr(entry, name) for name in ("id", "mode", "path", "label")}
    with os.fdopen(open_log(), "ab") as log:
        done = subprocess.run(
            python_command("jupyter.picture", settings),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            env=child_environment(),
            start_new_session=True,
            check=False,
        )
    output, seconds = json.loads(done.stdout)
    return output, seconds


def main(settings: str) -> None:
    """The entry point of the process that `draw_in_child` starts."""
    os.nice(19)
    log_to_stderr()
    from gpuwidget.loading import load

    given = json.loads(settings)
    recording = load(given["path"], label=given["label"])
    # A journal without an end is an interrupted run to its reader, but a panel's own is merely in use.
    live = recording.interrupted and given["mode"] != "follow" and "ended" not in recording.info
    output = draw(replace(recording, interrupted=False) if live else recording, given["id"], live=live)
    with suppress(BrokenPipeError), os.fdopen(1, "w") as kernel:  # it may have ended meanwhile
        json.dump([output, time.process_time()], kernel)
