import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { unpack } from "../panel/frames";
import { frame } from "../panel/tests/frame";
import { SocketTransport } from "./socket";

let sockets: FakeSocket[];

class FakeSocket {
  static OPEN = 1;
  readyState = 1;
  send = vi.fn();
  close = vi.fn();
  onopen?: () => void;
  onmessage?: (event: { data: ArrayBuffer }) => void;
  constructor() {
    sockets.push(this);
  }
}

beforeEach(() => {
  sockets = [];
  vi.useFakeTimers();
  vi.stubGlobal("WebSocket", FakeSocket);
});
afterEach(() => void vi.useRealTimers());

function subscribed(state: string, gone: string | false = false) {
  const transport = new SocketTransport(
    "ws://host",
    () => "study",
    vi.fn(),
    async () => gone,
  );
  const connection = vi.fn();
  const leave = transport.subscribe({ message() {}, connection });
  sockets[0]?.onopen?.();
  sockets[0]?.onmessage?.({ data: frame({ type: "update", status: { state } }) });
  return { transport, connection, leave };
}

test("a frame gives its message and its buffers", () => {
  const [message, buffers] = unpack(frame({ type: "reply", text: "é" }, [1, 2], [], [3]));
  expect(message).toEqual({ type: "reply", text: "é" });
  expect(buffers.map((one) => one.byteLength)).toEqual([2, 0, 1]);
  expect(buffers[2]?.getUint8(0)).toBe(3);
});

test("a live stream that falls silent is dropped and tried again until the view leaves", () => {
  const { connection, leave } = subscribed("live");
  vi.advanceTimersByTime(11_000);
  expect(connection).toHaveBeenLastCalledWith("lost");
  expect(sockets).toHaveLength(2);
  vi.advanceTimersByTime(5000);
  expect(sockets).toHaveLength(3);
  leave();
  vi.advanceTimersByTime(60_000);
  expect(sockets.map(({ close }) => close.mock.calls.length)).toEqual([1, 1, 1]);
});

test("a stream that no longer exists says so, and is not tried again", async () => {
  const { connection } = subscribed("live", "It was deleted.");
  await vi.advanceTimersByTimeAsync(600_000);
  expect(connection).toHaveBeenLastCalledWith("gone", "It was deleted.");
  expect(sockets).toHaveLength(2);
});

test.each(["resting", "finished"])("a %s stream may be silent", (state) => {
  subscribed(state);
  vi.advanceTimersByTime(600_000);
  expect(sockets).toHaveLength(1);
});

test("a Save names the notebook's folder", () => {
  subscribed("live").transport.send({ type: "save", id: 1, path: "run" });
  expect(JSON.parse(sockets[0]?.send.mock.calls[0]?.[0])).toMatchObject({ path: "run", folder: "study" });
});
