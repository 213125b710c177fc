// The frame: a heading and banners that stay, a body that scrolls, and the selection's figures below it.

import { type Context, PanelContext } from "../context";
import { Banners } from "./banners";
import { Breakdown } from "./breakdown";
import { Cells } from "./cells";
import { Controls } from "./controls";
import { Detail } from "./detail";
import { Forecast } from "./forecast";
import { useNavigation } from "./navigation";
import { Nodes } from "./nodes";
import { Rows } from "./rows";
import { Selected } from "./selected";

export function Placeholder({ connection: { lost, gone } }: Pick<Context, "connection">) {
  return (
    <p class="gw gw-note gw-placeholder">
      {lost ? (gone ?? "No connection. Trying again…") : "Starting the GPU panel…"}
    </p>
  );
}

export function Panel({ context, inline }: { context: Context; inline: boolean }) {
  const { store, connection, layout, compact } = context;
  const { root, body, onKeyDown } = useNavigation(context);
  const { state, diagnosis } = store.status;
  const stale = store.staleSeconds > 0 || state === "resting" || (connection.lost && !store.finished);
  const touch = () => connection.touch();
  return (
    <PanelContext.Provider value={context}>
      <section
        ref={root}
        class="gw gw-panel"
        aria-label="GPU monitor"
        data-inline={inline}
        data-compact={compact}
        data-stale={stale}
        data-lm-suppress-shortcuts="true" // else the notebook takes the arrow keys
        onKeyDown={onKeyDown}
        onKeyDownCapture={touch}
        onPointerDown={touch}
        onWheel={touch}
      >
        <Controls expandable={inline} />
        <Banners />
        <div ref={body} class="gw-body" tabIndex={-1}>
          {diagnosis?.time && layout.device?.chosen !== false && (
            <Breakdown store={store} {...diagnosis.time} />
          )}
          {layout.overview === "nodes" && <Nodes />}
          {layout.overview === "rows" && <Rows />}
          {layout.device && <Detail device={layout.device} />}
          {!compact && store.entries.size > 0 && store.units.length > 0 && <Cells />}
          {!compact && layout.device?.chosen !== false && diagnosis?.forecast && (
            <Forecast text={diagnosis.forecast} />
          )}
        </div>
        <Selected />
      </section>
    </PanelContext.Provider>
  );
}
