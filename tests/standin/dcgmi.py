"""A stand-in `dcgmi`: a real process on PATH that prints DCGM 4's tables for a node that a test describes."""

import json
import os
import signal
import sys
import time
from pathlib import Path

HEADERS = dict(enumerate(["GRACT", "SMACT", "SMOCC", "TENSO", "DRAMA", "FP64A", "FP32A", "FP16A"], 1001))
NO_ENGINE = (
    "Error: unable to establish a connection to the specified host: localhost\n"
    "Error: Unable to connect to host engine. Host engine connection invalid/disconnected."
)
WATCH_ERRORS = {
    -29: "Unable to watch one or more of the requested fields because doing so requires the host engine to be "
    "running as root.",
    -33: "This request is serviced by a module of DCGM that is not currently loaded",
    -34: "The requested operation could not be completed because the affected resource is in use",
    -36: "Profiling is not supported for this group of GPUs or GPU",
    -37: "The third-party Profiling module returned an unrecoverable error",
    -38: "The requested profiling metrics cannot be collected in a single pass",
}


class Dcgmi:
    """The test's side. A running stand-in sees each change at its next round."""

    def __init__(self, folder):
        self.folder = folder
        self._state = {"gpus": [], "instances": [], "values": {}, "fault": None}
        self._save()
        program = folder / "dcgmi"
        # No exec: like a site's wrapper script, this leaves the real program a grandchild of the sampler.
        program.write_text(f'#!/bin/sh\n"{sys.executable}" -S "{__file__}" "{folder}" "$@"\n')
        program.chmod(0o755)

    def gpu(self, uuid, **ratios):
        """Add the node's next GPU. Ratios go by header; None is a blank cell, and what is not given N/A."""
        self._state["gpus"].append(uuid)
        self.set(f"GPU {len(self._state['gpus']) - 1}", **ratios)

    def instance(self, board_uuid, gi, **ratios):
        """Add a GPU instance. Entity ids start at 7 times the GPU's number, whatever the instance ids are."""
        gpu = self._state["gpus"].index(board_uuid)
        entity = 7 * gpu + sum(owner == gpu for owner, _, _ in self._state["instances"])
        self._state["instances"].append((gpu, gi, entity))
        self.set(f"GPU-I {entity}", **ratios)

    def forget_instances(self):
        self._state["instances"] = []

    def set(self, label, **ratios):
        self._state["values"][label] = ratios
        self._save()

    def fail(self, fault):
        """ "no engine", "hang", "crash", a key of WATCH_ERRORS, or None to mend it."""
        self._state["fault"] = fault
        self._save()

    def _save(self):
        draft = self.folder / "state.new"
        draft.write_text(json.dumps(self._state))
        draft.replace(self.folder / "state.json")

    def runs(self, command=None):
        """The pid and the arguments of each run so far."""
        log = self.folder / "runs"
        runs = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
        return [(pid, arguments) for pid, arguments in runs if command in (None, arguments[0])]

    def option(self, flag):
        """What the latest dmon was given."""
        arguments = self.runs("dmon")[-1][1]
        return arguments[arguments.index(flag) + 1]


def say(*lines, stream=sys.stdout):
    stream.write("".join(f"{line}\n" for line in lines))
    stream.flush()


def current(folder):
    while (state := json.loads((folder / "state.json").read_text()))["fault"] == "hang":
        time.sleep(0.1)
    if state["fault"] == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if state["fault"] == "no engine":
        say(NO_ENGINE)
        sys.exit(235)
    return state


def list_gpus(state):
    rule = f"+{'-' * 8}+{'-' * 70}+"
    say(f"{len(state['gpus'])} GPUs found.", rule, f"| GPU ID | {'Device Information':69}|", rule)
    for number, uuid in enumerate(state["gpus"]):
        cells = (number, "Name: NVIDIA A100"), ("", f"PCI Bus ID: 00000000:{number:02}:00.0")
        say(*(f"| {left:<7}| {right:69}|" for left, right in (*cells, ("", f"Device UUID: {uuid}"))), rule)
    say("1 NvSwitch found.", "+-----------+", "| Switch ID |", "+-----------+", "| 12        |")


def list_instances(state):
    say(f"| {'Instance Hierarchy':87}|")
    for number, uuid in enumerate(state["gpus"]):
        cells = []
        for gi, entity in ((gi, entity) for gpu, gi, entity in state["instances"] if gpu == number):
            cells.append((f"-> I {number}/{gi}", f"GPU Instance (EntityID: {entity})"))
            cells.append((f"   -> CI {number}/{gi}/0", f"Compute Instance (EntityID: {entity + 1})"))
        if cells:
            cells.insert(0, (f"GPU {number}", f"GPU {uuid} (EntityID: {number})"))
        say(*(f"| {left:18}| {right:67}|" for left, right in cells))


def monitor(folder, options):
    headers = [HEADERS[int(field)] for field in options["-e"].split(",")]
    labels = [f"GPU-I {e[2:]}" if e.startswith("i:") else f"GPU {e}" for e in options["-i"].split(",")]
    for round_number in range(sys.maxsize):
        state = current(folder)
        if round_number % 14 == 0:
            say(f"{'#Entity':16}{''.join(f'{header:13}' for header in headers)}", f"{'ID':16}")
        fault = state["fault"]
        if fault in WATCH_ERRORS and (fault != -38 or "FP16A" in headers):
            say(f"Error setting watches. Result: {fault}: {WATCH_ERRORS[fault]}", stream=sys.stderr)
            sys.exit(fault % 256)
        for label in reversed(labels):
            ratios = state["values"][label] if round_number else dict.fromkeys(headers, 0)
            cells = (cell(ratios.get(header, "N/A")) for header in headers)
            say(f"{label:16}{''.join(f'{text:13}' for text in cells)}")
        time.sleep(int(options["-d"]) / 1000)


def cell(ratio):
    return "" if ratio is None else ratio if isinstance(ratio, str) else f"{ratio:.3f}"


def main(folder, *arguments):
    with (folder / "runs").open("a") as log:
        log.write(json.dumps([os.getpid(), arguments]) + "\n")
    if arguments[0] == "dmon":
        monitor(folder, dict(zip(arguments[1::2], arguments[2::2], strict=True)))
    else:
        {"-l": list_gpus, "-c": list_instances}[arguments[1]](current(folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
