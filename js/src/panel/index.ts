// The panel's entry point. It draws at most once a frame, and does nothing while it is out of sight.

import { h, render } from "preact";
import { type FigureManager, FigurePool } from "./bqplot";
import { type Choices, loadChoices, NO_TIMES, saveChoices } from "./choices";
import { Connection } from "./connection";
import { layOut } from "./layout";
import type { Transport } from "./protocol";
import { Timeline } from "./timeline";
import { Panel, Placeholder } from "./views/panel";

export type { FigureManager };

export interface Options {
  manager: FigureManager;
  /** How it starts under a cell, where a button switches between the two. Without this it fills its element. */
  inline?: "compact" | "expanded";
}

/** Beyond this many devices, samples are drawn about once a second however often they come. */
const MANY = 16;

/** Show a stream's panel in an element. Returns the function that takes it down. */
export function mount(element: HTMLElement, transport: Transport, options: Options): () => void {
  const figures = new FigurePool(options.manager);
  const connection = new Connection(transport, onNews);
  let choices = { ...loadChoices(), expanded: options.inline === "expanded" };
  let inView = false;
  let frame = 0;
  let clock: ReturnType<typeof setInterval> | undefined;
  let drawn = { now: 0, at: 0, staleSeconds: 0 };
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
    drawn = { now: store.now, at: performance.now(), staleSeconds: store.staleSeconds };
    const inline = options.inline !== undefined;
    const [timeline, layout] = [new Timeline(store, choices), layOut(store, choices)];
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
    if (!urgent) return;
    const sinceDrawn = performance.now() - drawn.at;
    // bqplot draws in the frame after it is told. Drawing ahead of that frame lays the page out once, not twice.
    if (sinceDrawn > 700 && visible() && !frame) draw();
    else if ((connection.store?.devices.length ?? 0) <= MANY) redraw();
  }

  /** Staleness runs on the page's clock, since a stream that has stopped cannot say so. */
  function everySecond(): void {
    if (!visible()) followVisibility();
    else if (performance.now() - drawn.at < 1200)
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
