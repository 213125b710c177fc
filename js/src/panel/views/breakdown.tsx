// Where the time went, as one bar.

import type { Part } from "../protocol";
import type { Store } from "../store";

/** The parts of `Recording.breakdown`, in the bar's order, so that it does not reshuffle as the shares change. */
const WORDS: Record<string, string> = {
  compute: "compute",
  evaluate: "evaluation",
  data: "data",
  checkpoint: "checkpoints",
  python: "Python",
  io: "I/O",
  gpu_call: "kernel launches",
  peers: "other ranks",
  startup: "start-up",
  unknown: "unknown",
};
const ORDER = Object.keys(WORDS);
/** A smaller part is drawn, but gets no label. */
const LABELLED_FROM = 0.02;

interface Props {
  store: Store;
  parts: Part[];
}

function label(store: Store, { part, share }: Part): string {
  return `${WORDS[part] ?? part} ${store.format(Math.round(100 * share), "%")}`;
}

function inOrder(parts: Part[]): Part[] {
  return parts.toSorted((a, b) => ORDER.indexOf(a.part) - ORDER.indexOf(b.part));
}

/** The bar alone. Its labels show on hovering. */
export function TimeBar({ store, parts }: Props) {
  const words = parts.map((part) => `${label(store, part)}${part.where ? ` at ${part.where}` : ""}`);
  return (
    <div class="gw-time-bar" role="img" aria-label={words.join(", ")} title={words.join("\n")}>
      {inOrder(parts).map(({ part, share }) => (
        <span key={part} data-part={part} style={{ flexGrow: 100 * share }} />
      ))}
    </div>
  );
}

/** The bar with its labels. `subject` names the time that it covers. */
export function Breakdown({ store, parts, subject }: Props & { subject?: string }) {
  return (
    <div class="gw-breakdown">
      {subject && (
        <p class="gw-time-subject gw-muted">
          <span>Where the time goes</span>
          <span>{subject}</span>
        </p>
      )}
      <TimeBar store={store} parts={parts} />
      <p class="gw-time-labels" aria-hidden="true">
        {inOrder(parts.filter(({ share }) => share >= LABELLED_FROM)).map((part) => (
          <span key={part.part} data-part={part.part}>
            {label(store, part)}
          </span>
        ))}
      </p>
    </div>
  );
}
