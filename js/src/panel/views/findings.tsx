// The banner of findings: the most important one with its line and its gain, and all of them behind "Why?".

import { useState } from "preact/hooks";
import { usePanel } from "../context";
import { unbroken } from "../format";
import type { Diagnosis, Finding } from "../protocol";

/** A smaller gain would read as "1.0 times as fast". */
const WORTH_SAYING = 1.05;

/** A line of a cell is a button that goes there, where the page has that notebook. */
function Line({ finding: { where, text } }: { finding: Finding }) {
  const { transport } = usePanel().connection;
  const [lost, setLost] = useState<string | null>(null);
  if (!where || !text) return null;
  const code = <code>{text}</code>;
  const inCell = /^\[(\d+)\]:(\d+)$/.exec(where);
  if (!inCell || !transport.goToLine) return <span class="gw-line">{code}</span>;
  const go = () =>
    setLost(transport.goToLine?.({ count: Number(inCell[1]), line: Number(inCell[2]), text }) ? null : where);
  return (
    <button type="button" class="gw-line" title={`Go to ${where}: ${text}`} onClick={go}>
      {code}
      {lost === where ? <span>No longer in the notebook</span> : <span class="gw-link">Go there</span>}
    </button>
  );
}

export function Findings({ diagnosis: { subject, findings } }: { diagnosis: Diagnosis }) {
  const [first] = findings;
  if (!first) return null;
  return (
    <details class="gw-banner gw-warning gw-diagnosis">
      <summary>
        <span class="gw-muted">{subject}</span>
        <span class="gw-link">{findings.length > 1 ? `Why? (+${findings.length - 1})` : "Why?"}</span>
        <b class="gw-headline">{unbroken(first.headline)}</b>
        <Line finding={first} />
        {first.gain !== null && first.gain >= WORTH_SAYING && (
          <span class="gw-gain">
            Without that, about {first.gain.toFixed(first.gain < 9.95 ? 1 : 0)} times as fast.
          </span>
        )}
      </summary>
      {findings.map((finding, place) => (
        <div key={place} class="gw-finding">
          {place > 0 && <b>{unbroken(finding.headline)}</b>}
          {place > 0 && <Line finding={finding} />}
          <p>{unbroken(finding.evidence)}</p>
          <p>{unbroken(finding.advice)}</p>
        </div>
      ))}
    </details>
  );
}
