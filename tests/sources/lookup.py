"""Finds a device's values and reasons in a recording, by UUID or PCI address."""

from tests.helpers import wait_for


def device_id(recording, key):
    devices = recording.devices
    return devices.index[(devices["uuid"] == key) | (devices["pci_bus"] == key)][0]


def series(recording, key):
    return recording.samples[recording.samples["device"] == device_id(recording, key)]


def last(recording, key):
    return series(recording, key).iloc[-1]


def note(recording, key, metric):
    return recording.metrics.set_index(["device", "metric"]).loc[device_id(recording, key), metric]


def mine(recording):
    """The PCI addresses of my devices, in the program's order."""
    return recording.devices[recording.devices["mine"]].sort_values("ordinal")["pci_bus"].tolist()


def wait_for_sample(recorder, key, condition):
    """Gives the recording in which the device's latest sample met the condition."""

    def met():
        recording = recorder.recording
        return len(series(recording, key)) and condition(last(recording, key)) and recording

    return wait_for(met)
