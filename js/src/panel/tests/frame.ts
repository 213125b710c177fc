/** A short message as Python packs it. */
export function frame(content: object, ...buffers: number[][]): ArrayBuffer {
  const text = new TextEncoder().encode(
    JSON.stringify({ ...content, sizes: buffers.map((one) => one.length) }),
  );
  return Uint8Array.from([text.length, 0, 0, 0, ...text, ...buffers.flat()]).buffer;
}
