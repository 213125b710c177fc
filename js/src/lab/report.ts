// A comparison's report, in a dialog.

import { Clipboard, Dialog } from "@jupyterlab/apputils";
import { Widget } from "@lumino/widgets";

/** Runs in the report's frame, whose keys and clicks Jupyter cannot see. The downloaded report has no script. */
const BRIDGE = `<script>
addEventListener("keydown", ({ key }) => key === "Escape" && parent.postMessage({ close: true }, "*"));
for (const code of document.querySelectorAll("div > code")) {
  const copy = code.textContent;
  if (!copy.startsWith("#SBATCH")) continue;
  const [line, button] = [document.createElement("div"), document.createElement("button")];
  line.style.cssText = "display:grid;grid-template-columns:1fr auto;gap:8px;align-items:center";
  button.textContent = "Copy";
  button.onclick = () => (parent.postMessage({ copy }, "*"), (button.textContent = "Copied"));
  code.replaceWith(line);
  line.append(code, button);
}
</script>`;

function download(page: string): void {
  const href = URL.createObjectURL(new Blob([page], { type: "text/html" }));
  Object.assign(document.createElement("a"), { href, download: "comparison.html" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function showReport(page: string): Promise<void> {
  // By itself the report follows the system's theme, and not Jupyter's.
  const scheme = document.body.dataset.jpThemeLight === "false" ? "dark" : "light";
  const srcdoc = `${page}<style>:root { color-scheme: ${scheme}; background: Canvas }</style>${BRIDGE}`;
  const frame = Object.assign(document.createElement("iframe"), { title: "Comparison", srcdoc });
  frame.setAttribute("sandbox", "allow-scripts"); // in an origin of its own, which cannot reach Jupyter
  frame.className = "gw-report";
  const dialog = new Dialog({
    body: new Widget({ node: frame }),
    buttons: [Dialog.okButton({ label: "Download" }), Dialog.cancelButton({ label: "Close" })],
  });
  const hear = ({ source, data }: MessageEvent) => {
    if (source !== frame.contentWindow) return;
    window.focus(); // else the keyboard would stay with a frame that is gone
    if (data.close) dialog.reject();
    else Clipboard.copyToSystem(String(data.copy));
  };
  window.addEventListener("message", hear);
  const { button } = await dialog.launch();
  window.removeEventListener("message", hear);
  if (button.accept) download(page);
}
