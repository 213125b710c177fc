"""The static picture and summary that a saved notebook keeps in place of the live panel."""

import base64
import html
import re
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuwidget.recording.files import journal_path

if TYPE_CHECKING:
    from gpuwidget.recording.model import Recording

_NUMBER_AND_UNIT = re.compile(r"(\d) (%|°C|[kMG]?(?:iB|J|Wh?)|s|min|h)(?!\w)")


def placeholder(panel_id: str) -> dict[str, str]:
    """An output for the time before the first picture."""
    return _plain(panel_id, f"gpuwidget: the panel was opened on {_now()}. No picture was taken yet.")


def draw(recording: "Recording", panel_id: str, *, live: bool) -> dict[str, str]:
    """An output with the picture. `live` says that the run goes on."""
    from gpuwidget.report.html import as_notebook_output
    from gpuwidget.report.summary import brief_document
    from gpuwidget.report.svg import picture
    from gpuwidget.report.text import as_text

    taken = f"Picture taken on {_now()}" + (", while the run went on." if live else ".")
    if recording.samples.empty:
        return _plain(panel_id, "\n".join(["gpuwidget: no samples.", *recording.notes, taken]))
    # An untrusted notebook loses inline SVG, but keeps a data URI.
    data = base64.b64encode(picture(recording).encode()).decode()
    image = f'<img alt="GPU activity and memory over time" src="data:image/svg+xml;base64,{data}">'
    summary = brief_document(recording)
    # The picture has the summary's title already.
    words = as_notebook_output([replace(section, title="") for section in summary.sections])
    words = _NUMBER_AND_UNIT.sub("\\1\N{NO-BREAK SPACE}\\2", words)
    return _output(panel_id, f"{image}{words}<p>{taken}</p>", f"{as_text(summary)}\n{taken}")


def draw_file(
    panel_id: str, mode: str, path: str, label: str | None, hints: dict[str, Any]
) -> dict[str, str]:
    """An output with the picture of a panel's file as it is now. The arguments are `PanelEntry.picture_source`."""
    from gpuwidget.loading import find_journal, load

    file = Path(path)
    if mode == "follow":  # an older run's file may lie beside the journal of the job's new one
        file = find_journal(journal_path(file)) or file
    recording = load(file, label=label, **hints)
    if mode == "follow":
        return draw(recording, panel_id, live=recording.running)
    # A journal without an end is an interrupted run to its reader, but a panel's own is merely in use.
    live = recording.running and "ended" not in recording.info
    return draw(
        replace(recording, interrupted=False, running=False) if live else recording, panel_id, live=live
    )


def _now() -> str:
    return time.strftime("%Y-%m-%d at %H:%M:%S %Z")


def _plain(panel_id: str, text: str) -> dict[str, str]:
    return _output(panel_id, "".join(f"<p>{html.escape(line)}</p>" for line in text.splitlines()), text)


def _output(panel_id: str, page: str, text: str) -> dict[str, str]:
    """The picture as HTML and as text. By its CSS class a live view hides it, and the page renews it at a save."""
    return {
        "text/html": f'<div class="gw-picture gw-picture-{panel_id}" style="max-width:760px">{page}</div>',
        "text/plain": text,
    }
