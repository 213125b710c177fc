// A panel in happy-dom, on a clock that the test moves. bqplot is left to the tests in a real browser.

import { expect, onTestFinished, vi } from "vitest";
import { mount, type Options } from "../index";
import { FakeTransport, type News } from "./fixtures";

const never = () => new Promise<never>(() => {});

export const pass = (seconds = 0.05) => vi.advanceTimersByTimeAsync(1000 * seconds);

export async function mounted(
  snapshot: News | null,
  { waitsForCell, ...options }: Partial<Options> & { waitsForCell?: boolean } = {},
) {
  let report = (_changes: { isIntersecting: boolean }[]) => {};
  vi.useFakeTimers();
  vi.stubGlobal(
    "IntersectionObserver",
    class {
      constructor(callback: typeof report) {
        report = callback;
      }
      observe() {}
      disconnect() {}
    },
  );
  const element = document.body.appendChild(document.createElement("div"));
  const transport = new FakeTransport(waitsForCell);
  const unmount = mount(element, transport, {
    manager: { new_model: never, create_view: never, get_model: never, loadClass: never },
    ...options,
  });
  onTestFinished(() => {
    unmount();
    element.remove();
    localStorage.clear();
    vi.useRealTimers();
  });

  const all = (selector: string) => [...element.querySelectorAll<HTMLElement>(selector)];
  const panel = {
    element,
    transport,
    unmount,
    all,
    texts: (selector: string) => all(selector).map((found) => found.textContent),
    text: (selector: string) => panel.texts(selector).join("|"),
    gauges: () =>
      all("[role=meter]").map((gauge) => gauge.getAttribute("aria-valuetext")?.replace(/ What .*/s, "")),
    async setInView(isIntersecting: boolean) {
      report([{ isIntersecting }]);
      await pass();
    },
    async tell(news: News) {
      transport.tell(news);
      await pass();
    },
    async reply(...answer: Parameters<FakeTransport["reply"]>) {
      const question = transport.reply(...answer);
      await pass();
      return question;
    },
    /** The first button whose text starts so. */
    async click(text: string) {
      const button = all("button").find((one) => one.textContent.startsWith(text));
      expect(button, `a button "${text}"`).toBeDefined();
      button?.focus();
      button?.click();
      await pass();
    },
    async press(key: string) {
      document.activeElement?.dispatchEvent(
        new KeyboardEvent("keydown", { key, bubbles: true, cancelable: true }),
      );
      await pass();
    },
  };
  await panel.setInView(true);
  if (snapshot) await panel.tell({ snapshot: true, ...snapshot });
  return panel;
}
