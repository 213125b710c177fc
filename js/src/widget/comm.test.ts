import { afterEach, beforeEach, expect, test, vi } from "vitest";
import type { Message, Update } from "../panel/protocol";
import { frame } from "../panel/tests/frame";
import { CommTransport, type Model } from "./comm";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

function connected() {
  const handlers = new Map<string, (...parts: unknown[]) => void>();
  const [sent, heard]: [{ type: string }[], Message[]] = [[], []];
  const kernel = { id: "a", status: "idle" };
  const model = { on: handlers.set.bind(handlers), send: sent.push.bind(sent), widget_manager: { kernel } };
  const transport = new CommTransport(model as unknown as Model);
  const tell = (sequence: number, snapshot: boolean, cellRunning?: boolean, more = {}) => {
    const status =
      cellRunning === undefined ? undefined : { state: "live", mode: "local", cellRunning, ...more };
    handlers.get("msg:custom")?.({ sequence }, [
      new DataView(frame({ type: "update", snapshot, age: 0, status })),
    ]);
  };
  const listen = () => transport.subscribe({ message: (message) => heard.push(message), connection() {} });
  return { transport, kernel, sent, heard, tell, listen };
}

test("a view that comes during a cell gets all since the snapshot, with its true age", () => {
  const { heard, sent, tell, listen } = connected();
  tell(1, true, true);
  tell(2, true, true);
  tell(3, false, true);
  vi.advanceTimersByTime(5000);
  listen();
  expect(heard).toMatchObject([{ snapshot: true }, { snapshot: false, age: 5 }]);
  expect(sent).toEqual([]);
});

test("every Save waits for the cell, and none is lost", () => {
  const { transport, sent, tell, listen } = connected();
  tell(1, true, true);
  listen();
  transport.send({ type: "save", id: 1, path: "a" });
  transport.send({ type: "save", id: 2, path: "b" });
  tell(2, false, false);
  expect(sent.map(({ type }) => type)).toEqual(["hello", "save", "save"]);
});

test("a missed message brings a request for a snapshot", () => {
  const { sent, tell, listen } = connected();
  listen();
  tell(1, true, false);
  tell(2, false, false);
  expect(sent).toHaveLength(1);
  tell(4, false, false);
  expect(sent).toEqual([{ type: "hello" }, { type: "hello" }]);
});

test("a cell that ended during an outage does not hold that request for ever", () => {
  const { kernel, sent, tell, listen } = connected();
  listen();
  tell(1, true, true);
  kernel.status = "busy";
  tell(20, false);
  expect(sent).toHaveLength(1);
  kernel.status = "idle";
  tell(21, false);
  expect(sent).toHaveLength(2);
});

test("a dead kernel freezes the panel and fails what was waiting", () => {
  const { transport, kernel, heard, tell, listen } = connected();
  tell(1, true, true);
  listen();
  transport.send({ type: "save", id: 7, path: "a" });
  kernel.status = "autorestarting";
  vi.advanceTimersByTime(1000);
  expect((heard[1] as Update).status).toMatchObject({ state: "interrupted", cellRunning: false });
  expect(heard[2]).toMatchObject({ id: 7, error: expect.stringContaining("gw.last()") });
});

test("a kernel that had time to say that it was shut down still leaves the way to its recording", () => {
  const { kernel, heard, tell, listen } = connected();
  tell(1, true, false, { state: "finished", ending: ["Shut down."] });
  listen();
  kernel.status = "dead";
  vi.advanceTimersByTime(1000);
  const ending = ["Shut down.", expect.stringContaining("gw.last()")];
  expect((heard[1] as Update).status).toMatchObject({ state: "finished", ending });
});
