// How a message travels, on the server's WebSocket and on the widget's comm alike.

import type { Message } from "./protocol";

/** The reverse of `pack` in gpuwidget/jupyter/server/frames.py. */
export function unpack(frame: ArrayBuffer | ArrayBufferView): [Message, DataView[]] {
  const [bytes, start] = ArrayBuffer.isView(frame) ? [frame.buffer, frame.byteOffset] : [frame, 0];
  const length = new DataView(bytes, start).getUint32(0, true);
  const text = new TextDecoder().decode(new Uint8Array(bytes, start + 4, length));
  const { sizes, ...message } = JSON.parse(text);
  let end = start + 4 + length;
  const buffers = (sizes as number[]).map((size) => {
    end += size;
    return new DataView(bytes, end - size, size);
  });
  return [message, buffers];
}
