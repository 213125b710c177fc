// The Save button, its form, and what came of each Save.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Answer } from "../connection";
import { usePanel } from "../context";

interface Attempt {
  id: number;
  path: string;
  answer?: Answer<"save">;
}

/** The three parts lie in different places of the header. */
export function useSave() {
  const { connection } = usePanel();
  const [open, setOpen] = useState(false);
  const [path, setPath] = useState("run.parquet");
  const [attempts, setAttempts] = useState<Attempt[]>([]);
  const count = useRef(0);
  const opener = useRef<HTMLButtonElement>(null);
  const input = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => {
    input.current?.focus();
    input.current?.select();
  }, [open]);

  function close(event: Event): void {
    event.preventDefault();
    opener.current?.focus();
    setOpen(false);
  }

  async function submit(event: Event): Promise<void> {
    close(event);
    const id = ++count.current;
    setAttempts((all) => [...all, { id, path }]);
    const answer = await connection.ask("save", { path: path.trim() });
    setAttempts((all) => all.map((one) => (one.id === id ? { ...one, answer } : one)));
  }

  function describe({ path, answer }: Attempt): string {
    if (answer) return answer.result?.text ?? `${path}: ${answer.error}`;
    return connection.waitingForCell ? `Saving ${path} will finish when the cell ends.` : `Saving ${path}…`;
  }

  function dismiss(id: number): void {
    opener.current?.focus();
    setAttempts((all) => all.filter((one) => one.id !== id));
  }

  return {
    button: (
      <button
        ref={opener}
        type="button"
        class="gw-button"
        aria-expanded={open}
        onClick={() => setOpen(!open)}
      >
        Save
      </button>
    ),
    form: open && (
      <form class="gw-bar" onSubmit={submit} onKeyDown={(event) => event.key === "Escape" && close(event)}>
        <input
          ref={input}
          class="gw-input"
          aria-label="File to save to"
          required
          pattern=".*\S.*"
          title="A name such as run.parquet"
          value={path}
          onInput={(event) => setPath(event.currentTarget.value)}
        />
        <button type="submit" class="gw-button">
          Save to file
        </button>
      </form>
    ),
    outcomes: (
      <div class="gw-outcomes" role="status">
        {attempts.map((attempt) => (
          <p key={attempt.id} class="gw-outcome">
            <span class={attempt.answer?.error ? "gw-alarm" : undefined}>{describe(attempt)}</span>
            {attempt.answer && (
              <button type="button" aria-label="Dismiss" onClick={() => dismiss(attempt.id)}>
                ✕
              </button>
            )}
          </p>
        ))}
      </div>
    ),
  };
}
