// Browses the server's folders for recordings and logs: open one, or tick several to compare.

import { PathExt } from "@jupyterlab/coreutils";
import { useEffect, useState } from "preact/hooks";
import { clock } from "../panel/format";
import type { FolderEntry, ListedRecording, Server } from "./server";
import { Ticked, type TickedRun } from "./ticked";

/** Only reading a file tells whether it is a log, so the list offers all that are named like one. */
const LOG_NAME = /\.(csv|tsv|log|txt|out|jsonl?|dmon)(\.(gz|bz2|xz|zst))?$/i;

interface Listing {
  folder: string;
  recordings: ListedRecording[];
  others: FolderEntry[];
}

function describe({ name, label, hardware, duration, state, reason }: ListedRecording): string {
  const facts = [label && !name.startsWith(`${label}.`) && label, hardware, duration && clock(duration, 0)];
  return [...facts, state !== "finished" && state, reason].filter(Boolean).join(" · ");
}

function Breadcrumbs({ folder, enter }: { folder: string; enter(folder: string): void }) {
  const names = folder.split("/").filter(Boolean);
  return (
    <nav class="gw-breadcrumbs" aria-label="Folder">
      <button type="button" aria-label="Top folder" onClick={() => enter("")}>
        ⌂
      </button>
      {names.map((name, place) => (
        <button key={place} type="button" onClick={() => enter(names.slice(0, place + 1).join("/"))}>
          {name}
        </button>
      ))}
    </nav>
  );
}

interface Props {
  server: Server;
  /** The folder of the notebook in front, where browsing starts. */
  home: string;
  /** It stays while it is hidden, and so keeps its folder and its ticks. */
  hidden: boolean;
  open(path: string): void;
}

export function Recordings({ server, home, hidden, open }: Props) {
  const [folder, setFolder] = useState(home);
  const [refreshes, setRefreshes] = useState(0);
  const [listing, setListing] = useState<Listing | null>(null);
  const [problem, setProblem] = useState<string | null>(null);
  const [ticked, setTicked] = useState<TickedRun[]>([]);
  useEffect(() => setFolder(home), [home]);
  useEffect(() => {
    if (hidden) return;
    let wanted = true;
    setProblem(null);
    Promise.all([server.recordings(folder), server.folder(folder)]).then(
      ([recordings, others]) => wanted && setListing({ folder, recordings, others }),
      (error: Error) => wanted && setProblem(error.message),
    );
    return () => {
      wanted = false;
    };
  }, [folder, refreshes, hidden]);
  if (hidden) return null;

  async function tick(path: string, ownLabel: string): Promise<void> {
    const others = ticked.filter((run) => run.path !== path);
    const added = others.length === ticked.length;
    setTicked(added ? [...ticked, { path, ownLabel, label: null, span: null, parts: [] }] : others);
    if (!added) return;
    const parts = await server.parts(path).catch(() => []); // the comparison will say what is wrong with it
    setTicked((all) => all.map((run) => (run.path === path ? { ...run, parts } : run)));
  }

  const row = (name: string, recording?: ListedRecording) => {
    // A job's journal becomes this file when the job ends, and is the same run.
    const path = PathExt.join(folder, name).replace(/(\.parquet)\.journal$/, "$1");
    return (
      <li key={name}>
        <input
          type="checkbox"
          aria-label={`Compare ${name}`}
          checked={ticked.some((run) => run.path === path)}
          disabled={recording?.state === "unreadable"}
          onChange={() => tick(path, recording?.label ?? "")}
        />
        <button type="button" onClick={() => open(path)}>
          <b>{name}</b>
          {recording && <span class="gw-muted">{describe(recording)}</span>}
        </button>
      </li>
    );
  };
  const shown = listing?.folder === folder ? listing : null;
  const folders = shown?.others.filter(({ type }) => type === "directory") ?? [];
  const logs = shown?.others.filter(({ name, type }) => type === "file" && LOG_NAME.test(name)) ?? [];
  return (
    <section class="gw-recordings" aria-label="Recordings">
      <div class="gw-bar">
        <Breadcrumbs folder={folder} enter={setFolder} />
        <button type="button" class="gw-button" onClick={() => setRefreshes(refreshes + 1)}>
          Refresh
        </button>
      </div>
      {problem && <p class="gw-banner gw-warning">{problem}</p>}
      <div class="gw-files">
        {!shown && !problem && <p class="gw-note">Reading the folder…</p>}
        {shown?.recordings.length === 0 && (
          <p class="gw-note">
            No recordings in this folder. The panel's Save button and gw.record() make them.
          </p>
        )}
        <ul>
          {shown?.recordings.map((recording) => row(recording.name, recording))}
          {folders.map(({ name }) => (
            <li key={name} class="gw-folder">
              <button type="button" onClick={() => setFolder(PathExt.join(folder, name))}>
                <b>{name}/</b>
              </button>
            </li>
          ))}
        </ul>
        {logs.length > 0 && (
          <details key={folder} open={!shown?.recordings.length}>
            <summary>Files that may be logs of other tools ({logs.length})</summary>
            <ul>{logs.map(({ name }) => row(name))}</ul>
          </details>
        )}
      </div>
      <Ticked server={server} runs={ticked} change={setTicked} />
    </section>
  );
}
