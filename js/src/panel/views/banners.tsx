// What must be said before any figure: how the run died, trouble, simulated data, and the diagnosis.

import { usePanel } from "../context";
import { unbroken } from "../format";
import type { Device } from "../protocol";
import { deviceLabel, devicesLabel } from "../wording";
import { Findings } from "./findings";

const MOST_NOTICES = 3;

function Notices({ notices }: { notices: string[] }) {
  const shown = notices.length > MOST_NOTICES + 1 ? MOST_NOTICES : notices.length;
  return (
    <div role="status">
      {notices.slice(0, shown).map((text) => (
        <p key={text} class="gw-banner gw-warning">
          {text}
        </p>
      ))}
      {shown < notices.length && (
        <details class="gw-banner gw-warning">
          <summary>And {notices.length - shown} more</summary>
          {notices.slice(shown).map((text) => (
            <p key={text}>{text}</p>
          ))}
        </details>
      )}
    </div>
  );
}

export function Banners() {
  const { store, connection, layout } = usePanel();
  const { ending, simulated, state, notices, diagnosis } = store.status;
  const { device } = layout;
  // The notices tell only of the chosen devices.
  const neighbour = device?.problem && !device.chosen ? [`${deviceLabel(device)}: ${device.problem}`] : [];
  const lost = connection.lost ? [connection.gone ?? "The connection is lost. Trying again…"] : [];
  return (
    <div class="gw-banners">
      {ending && (
        <div class="gw-banner gw-warning gw-ending" role="alert">
          <b>{ending[0]}</b>
          {ending.slice(1).map((line) => (
            <p key={line}>{unbroken(line)}</p>
          ))}
        </div>
      )}
      {simulated && <p class="gw-banner gw-simulated">Simulated data, not a real GPU</p>}
      {state === "resting" && (
        <p class="gw-banner">
          Resting, so that an idle kernel can be culled. Click here or run a cell to resume.
        </p>
      )}
      <Notices notices={[...new Set([...lost, ...notices, ...neighbour])]} />
      {diagnosis && <Findings diagnosis={diagnosis} />}
    </div>
  );
}

/** Why some of these devices show no activity. Each reason is given once, and not again after a notice of it. */
export function NoActivity({ devices }: { devices: Device[] }) {
  const { store, layout } = usePanel();
  const reasons = new Set(
    devices
      .map((device) => device.noActivity)
      .filter((reason) => reason !== null && !store.status.notices.some((notice) => notice.includes(reason))),
  );
  return (
    <>
      {[...reasons].map((reason) => {
        const affected = devices.filter((device) => device.noActivity === reason);
        return (
          <p key={reason} class="gw-banner gw-no-activity">
            {devices.length > 1 && `${devicesLabel(affected, layout.overview === "nodes")}: `}
            {reason}
          </p>
        );
      })}
    </>
  );
}
