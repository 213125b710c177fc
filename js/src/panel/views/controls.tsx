// The heading, the state, and the buttons.

import { type Context, usePanel } from "../context";
import { clock } from "../format";
import { WINDOWS } from "../timeline";
import { deviceLabel, heading, TROUBLE_WORDS } from "../wording";
import { useSave } from "./save";

/** The state's code, which sets its colour, and its words. */
function describeState({ store, connection, choices }: Context): [string, string] {
  const { state, mode } = store.status;
  if (store.finished) return [state, state];
  if (connection.lost) return ["stale", "no connection"];
  if (store.staleSeconds) return ["stale", `stale for ${clock(store.staleSeconds, 0)}`];
  if (state === "resting") return [state, state];
  const troubled = store.units.filter((unit) => unit.chosen && store.troubleOf(unit));
  // A lost board is one trouble, however many slices it has.
  const causes = new Set(troubled.map((unit) => (store.boardOf(unit).trouble ? store.boardOf(unit) : unit)));
  const [first] = causes;
  if (first?.trouble) {
    const alike = [...causes].every(({ trouble }) => trouble === first.trouble);
    if (alike && first.trouble === "no_sampler") return ["trouble", TROUBLE_WORDS.no_sampler];
    const who = causes.size > 1 ? `${causes.size} devices` : deviceLabel(first);
    return ["trouble", `${who} ${alike ? TROUBLE_WORDS[first.trouble] : "in trouble"}`];
  }
  if (state !== "live") return [state, state];
  if (choices.pausedAt !== null || choices.zoom) return ["paused", "paused"];
  return ["live", mode === "follow" ? "following" : "live"];
}

function Toggle({ pressed, onClick, children }: { pressed: boolean; onClick(): void; children: string }) {
  return (
    <button type="button" class="gw-button" aria-pressed={pressed} onClick={onClick}>
      {children}
    </button>
  );
}

export function Controls({ expandable }: { expandable: boolean }) {
  const panel = usePanel();
  const { store, choices, choose, timeline, layout, compact } = panel;
  const save = useSave();
  const [state, words] = describeState(panel);
  const held = choices.pausedAt !== null || choices.zoom !== null;
  const others = store.units.some((unit) => unit.chosen) && store.units.some((unit) => !unit.chosen);
  const pause = (held || !(store.finished || compact)) && (
    <button
      type="button"
      class="gw-button"
      onClick={() => choose({ zoom: null, pausedAt: held ? null : timeline.range.end })}
    >
      {store.finished ? "Zoom out" : held ? "Resume" : "Pause"}
    </button>
  );
  return (
    <header class="gw-controls">
      <div class="gw-bar gw-title">
        {layout.back && (
          <button
            type="button"
            class="gw-button gw-back"
            aria-label="Back to the overview"
            title="Back to the overview (Escape)"
            onClick={() => choose({ ...layout.back, cursor: null })}
          >
            ←
          </button>
        )}
        <h2 class="gw-heading">{heading(store, layout)}</h2>
        <span class="gw-state" data-state={state}>
          {words}
          {store.finished && <span class="gw-duration">, {store.format(store.now, "s")}</span>}
        </span>
        {compact && pause}
        {expandable && (
          <button
            type="button"
            class="gw-button"
            aria-expanded={!compact}
            onClick={() => choose({ expanded: compact })}
          >
            {compact ? "Expand" : "Collapse"}
          </button>
        )}
      </div>
      {!compact && (
        <div class="gw-bar">
          <fieldset class="gw-group" aria-label="Time window">
            {WINDOWS.map(([text, window]) => (
              <Toggle
                key={text}
                pressed={!choices.zoom && window === timeline.window}
                onClick={() => choose({ window, zoom: null })}
              >
                {text}
              </Toggle>
            ))}
          </fieldset>
          {pause}
          {others && (
            <Toggle pressed={choices.all} onClick={() => choose({ all: !choices.all, device: null })}>
              All GPUs
            </Toggle>
          )}
          {save.button}
        </div>
      )}
      {!compact && save.form}
      {save.outcomes}
    </header>
  );
}
