"""Keeps one id for an NVIDIA device that a sampler can identify only some of the time.

A device's id comes from its UUID, which a lost, hung or crashing GPU does not give. Its index stays the same,
so the supervisor, which outlives every sampler, knows it by that and keeps the id that it had first.
"""

from typing import Any

NameAndFields = tuple[str, dict[str, Any]]


class DeviceIds:
    """Translates the device ids of one node's successive samplers into the ids that the journal uses."""

    def __init__(self) -> None:
        self.aliases: dict[bytes, bytes] = {}
        """The journal's id for each id of a sampler that differs from it."""
        self._by_index: dict[str, dict[str, Any]] = {}
        self._hidden_slices: dict[str, list[str]] = {}
        self._gone: set[str] = set()
        self._ordinals: dict[str, int] = {}

    @property
    def seen(self) -> int:
        """How many of the program's GPUs have been announced, counting partitions and tiles as Slurm does."""
        return sum(self._ordinals.values())

    def translate(self, name: str, fields: dict[str, Any]) -> list[NameAndFields]:
        """What the journal is told of a sampler's event."""
        if name == "hello":
            self._hidden_slices.clear()
        if "device" not in fields:
            return [(name, fields)]
        if name == "device":
            events = self._announce(fields) if fields["vendor"] == "nvidia" else [(name, fields)]
            for _, told in events:
                self._ordinals[told["device"]] = told["mine"] + len(told["further_ordinals"])
            return events
        device = self._ours(fields["device"])
        if name == "gone":  # so that it is not announced again when its board becomes unreadable
            self._gone.add(device)
        # A board that cannot be opened hides its slices, which share its fate.
        hidden = self._hidden_slices.get(device, []) if name in ("problem", "gone") else []
        return [(name, fields | {"device": id_}) for id_ in (device, *hidden)]

    def _announce(self, fields: dict[str, Any]) -> list[NameAndFields]:
        given, known = fields["device"], self._by_index.get(fields["index"])
        self.aliases.pop(given.encode(), None)
        hidden = []
        if known and not fields["uuid"]:
            fields = known
            present = (told for told in self._by_index.values() if told["device"] not in self._gone)
            hidden = [told for told in present if told["parent"] == known["device"]]
        elif known and known["uuid"] in (None, fields["uuid"]) and known["device"] != given:
            fields = fields | {"device": known["device"], "key": known["device"].partition(":")[2]}
        if fields["parent"]:
            fields = fields | {"parent": self._ours(fields["parent"])}
        if fields["device"] != given:
            self.aliases[given.encode()] = fields["device"].encode()
        self._by_index[fields["index"]] = fields
        self._gone.discard(fields["device"])
        self._hidden_slices[fields["device"]] = [told["device"] for told in hidden]
        return [("device", told) for told in (fields, *hidden)]

    def _ours(self, device: str) -> str:
        return self.aliases.get(device.encode(), device.encode()).decode()
