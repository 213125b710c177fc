"""The binary form in which the worker's messages reach the server, a kernel and the pages."""

import struct
from typing import Any

from gpuwidget.text import to_json

FRAME_HEADER = struct.Struct("<II")
"""What the worker puts before each payload: the number of the page or call, and the payload's length."""


def pack(content: dict[str, Any], buffers: list[bytes]) -> bytes:
    """One WebSocket message: the length of its JSON, the JSON, and the buffers, whose `sizes` the JSON gives."""
    text = to_json(content | {"sizes": [len(buffer) for buffer in buffers]}).encode()
    text += b" " * (-len(text) % 4)  # the page reads the buffers as floats, in place
    return b"".join([struct.pack("<I", len(text)), text, *buffers])
