// The advice on slices. Its #SBATCH line stands apart, since Slurm reads it only whole and in the first column.

import { useRef, useState } from "preact/hooks";
import { unbroken } from "../format";

function CodeLine({ line }: { line: string }) {
  const code = useRef<HTMLElement>(null);
  const [copied, setCopied] = useState(false);

  // The clipboard's newer interface is missing over plain HTTP and inside other front ends' frames.
  function copy(): void {
    const fill = (event: ClipboardEvent) => {
      event.clipboardData?.setData("text/plain", line);
      event.preventDefault();
      event.stopPropagation();
    };
    if (code.current) getSelection()?.selectAllChildren(code.current);
    window.addEventListener("copy", fill, true);
    setCopied(document.execCommand("copy"));
    window.removeEventListener("copy", fill, true);
  }

  return (
    <div class="gw-code-line">
      <code ref={code}>{line}</code>
      <button type="button" class="gw-button" onClick={copy} onBlur={() => setCopied(false)}>
        {copied ? "Copied" : "Copy"}
      </button>
    </div>
  );
}

export function Forecast({ text }: { text: string }) {
  return (
    <div class="gw-forecast">
      {text
        .split("\n")
        .map((line) =>
          line.startsWith("#SBATCH") ? (
            <CodeLine key={line} line={line} />
          ) : (
            <p key={line}>{unbroken(line)}</p>
          ),
        )}
    </div>
  );
}
