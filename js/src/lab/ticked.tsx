// The runs that are ticked, from any folder: each one's name and part, and the button that compares them.

import { PathExt } from "@jupyterlab/coreutils";
import { useState } from "preact/hooks";
import { showReport } from "./report";
import type { ComparedRun, RunPart, Server } from "./server";

export interface TickedRun extends ComparedRun {
  /** The label that it has unless the user gives another. */
  ownLabel: string;
  parts: RunPart[];
}

export type ChangeTicks = (change: (runs: TickedRun[]) => TickedRun[]) => void;

/** Choosing a part for one run chooses it in those that have the same and are still whole, or followed this one. */
export function narrow(runs: TickedRun[], chosen: TickedRun, span: string | null): TickedRun[] {
  const partOf = (run: TickedRun, name: string | null) => run.parts.find((part) => part.name === name);
  const [before, now] = [partOf(chosen, chosen.span), partOf(chosen, span)];
  return runs.map((run) => {
    if (run.path === chosen.path) return { ...run, span };
    if (run.span !== null && partOf(run, run.span)?.identity !== before?.identity) return run;
    const same = run.parts.findLast((part) => part.identity === now?.identity);
    return { ...run, span: now ? (same?.name ?? run.span) : null };
  });
}

export function Ticked({ server, runs, change }: { server: Server; runs: TickedRun[]; change: ChangeTicks }) {
  const [problem, setProblem] = useState<string | null>(null);
  const [comparing, setComparing] = useState(false);

  async function compare(): Promise<void> {
    setProblem(null);
    setComparing(true);
    const asked = runs.map(({ path, label, span }) => ({ path, label: label?.trim() || null, span }));
    const page = await server.compare(asked).catch((error: Error) => setProblem(error.message));
    setComparing(false);
    if (page) showReport(page);
  }

  const row = (run: TickedRun) => (
    <li key={run.path}>
      <span class="gw-heading gw-muted" title={run.path}>
        {run.path}
      </span>
      <button
        type="button"
        aria-label={`Untick ${run.path}`}
        onClick={() => change((all) => all.filter(({ path }) => path !== run.path))}
      >
        ✕
      </button>
      <div class="gw-bar">
        <input
          class="gw-input"
          aria-label={`Name of ${run.path}`}
          title="Its name in the comparison. Runs of one name are repeats."
          placeholder={run.ownLabel || PathExt.basename(run.path)}
          value={run.label ?? ""}
          onInput={({ currentTarget: { value: label } }) =>
            change((all) => all.map((one) => (one.path === run.path ? { ...one, label } : one)))
          }
        />
        {run.parts.length > 0 && (
          <select
            class="gw-input"
            aria-label={`Part of ${run.path}`}
            value={run.span ?? ""}
            onChange={({ currentTarget: { value } }) => change((all) => narrow(all, run, value || null))}
          >
            <option value="">Whole run</option>
            {run.parts.map(({ name, title }) => (
              <option key={name} value={name}>
                {title}
              </option>
            ))}
          </select>
        )}
      </div>
    </li>
  );
  return (
    <section class="gw-ticked" aria-label="Runs to compare">
      <div class="gw-bar">
        <span class="gw-heading gw-muted">
          {runs.length < 2 ? "Tick two runs or more, in any folders." : `${runs.length} runs`}
        </span>
        <button type="button" class="gw-button" disabled={runs.length < 2 || comparing} onClick={compare}>
          {comparing ? "Comparing…" : "Compare"}
        </button>
      </div>
      {problem && <p class="gw-banner gw-warning">{problem}</p>}
      <ul>{runs.map(row)}</ul>
    </section>
  );
}
