// The panel's entry point. It draws at most once a frame, and does nothing while it is out of sight.

import { h, render } from "preact";
import { type FigureManager, FigurePool } from "./bqplot";
import { type Choices, loadChoices, NO_TIMES, saveChoices } from "./choices";
import { Connection } from "./connection";
import { type Layout, layOut } from "./layout";
import type { Transport } from "./protocol";
import type { Store } from "./store";
import { Timeline } from "./timeline";
import { Panel, Placeholder } from "./views/panel";

export type { FigureManager };

export interface Options {
  manager: FigureManager;
  /** How it starts under a cell, where a button switches between the two. Without this it fills its element. */
  inline?: "compact" | "expanded";
}

const MANY = 16;

/** The milliseconds after a drawing in which news waits. Many devices are drawn every second, or two as a list. */
function pauseAfter(store: Store, { overview, listed }: Layout): number {
  if (overview && listed.length > MANY) return 1700;
  return store.devices.length > MANY ? 700 : 0;
}

/** Show a stream's panel in an element. Returns the function that takes it down. */
export function mount(element: HTMLElement, transport: Transport, options: Options): () => void {
  const figures = new FigurePool(options.manager);
  const connection = new Connection(transport, onNews);
  let choices = { ...loadChoices(), expanded: options.inline === "expanded" };
  let inView = false;
  let frame = 0;
  let clock: ReturnType<typeof setInterval> | undefined;
  let drawn = { now: 0, at: 0, staleSeconds: 0, pause: 0 };
  let undrawnNews = false;

  const visible = () => inView && !document.hidden;

  function draw(): void {
    frame = 0;
    undrawnNews = false;
    const { store } = connection;
    if (!store) {
      render(h(Placeholder, { connection }), element);
      return;
    }
    if (store.now < drawn.now - store.status.staleAfter) choices = { ...choices, ...NO_TIMES }; // another run
    if (store.finished) choices = { ...choices, pausedAt: null };
    const inline = options.inline !== undefined;
    const [timeline, layout] = [new Timeline(store, choices), layOut(store, choices)];
    const { now, staleSeconds } = store;
    drawn = { now, at: performance.now(), staleSeconds, pause: pauseAfter(store, layout) };
    const context = {
      store,
      connection,
      figures,
      choices,
      choose,
      timeline,
      layout,
      compact: inline && !choices.expanded,
    };
    render(h(Panel, { context, inline }), element);
  }

  function redraw(): void {
    if (visible()) frame ||= requestAnimationFrame(draw);
  }

  function choose(change: Partial<Choices>): void {
    choices = { ...choices, ...change };
    if ("charted" in change || "rowMetric" in change) saveChoices(choices);
    redraw();
  }

  function onNews(urgent: boolean): void {
    undrawnNews = true;
    if (urgent && performance.now() - drawn.at >= drawn.pause) redraw();
  }

  /** Staleness runs on the page's clock, since a stream that has stopped cannot say so. */
  function everySecond(): void {
    if (!visible()) followVisibility();
    else if (performance.now() - drawn.at < Math.max(1200, drawn.pause + 500))
      return; // the next sample may be about to come
    else if (undrawnNews || connection.store?.staleSeconds !== drawn.staleSeconds) redraw();
  }

  function followVisibility(): void {
    if (visible()) {
      connection.open();
      clock ??= setInterval(everySecond, 1000);
      redraw();
    } else if (!connection.saving) {
      // Through the kernel, no new snapshot could be had during a cell.
      if (!transport.waitsForCell) connection.close();
      clearInterval(clock);
      clock = undefined;
    }
  }

  const observer = new IntersectionObserver((changes) => {
    inView = changes.at(-1)?.isIntersecting ?? false;
    followVisibility();
  });
  draw();
  if (transport.waitsForCell) connection.open();
  observer.observe(element);
  document.addEventListener("visibilitychange", followVisibility);

  return () => {
    inView = false;
    observer.disconnect();
    document.removeEventListener("visibilitychange", followVisibility);
    clearInterval(clock);
    cancelAnimationFrame(frame);
    connection.close();
    figures.close();
    render(null, element);
  };
}
