"""Writes the /sys, /dev and /proc files of machines with AMD and Intel GPUs."""

GIB = 1 << 30
DRM = "sys/class/drm"
KFD = "sys/class/kfd/kfd"
LUMI_BUSES = (0xC1, 0xC6, 0xC9, 0xCE, 0xD1, 0xD6, 0xD9, 0xDE)
MASKS = (
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    "ZE_FLAT_DEVICE_HIERARCHY",
)


def address(bus):
    return "0000:00:02.0" if bus == 0 else f"0000:{bus:02x}:00.0"


class Folder:
    def __init__(self, path):
        self.path = path

    def write(self, files):
        """None removes a file. The others are replaced whole, so that a reader never sees half of one."""
        for name, content in files.items():
            path = self.path / name
            if content is None:
                path.unlink(missing_ok=True)
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(".draft")
            draft.write_text(f"{content}\n")
            draft.replace(path)
        return self


class Tree(Folder):
    def __init__(self, path):
        super().__init__(path)
        self._cards = self._nodes = 0

    def card(self, driver, pci_id, bus):
        """Gives the PCI device's folder. Without a bus it is a platform device."""
        slot = "" if bus is None else f"\nPCI_ID={pci_id}\nPCI_SLOT_NAME={address(bus)}"
        device = Folder(self.path / DRM / f"card{self._cards}" / "device")
        self._cards += 1
        return device.write({"uevent": f"DRIVER={driver}{slot}", "power/runtime_status": "active"})

    def amd(self, bus, pci_id="1002:740F"):
        files = {
            "gpu_busy_percent": 80,
            "mem_busy_percent": 30,
            "mem_info_vram_total": 64 * GIB,
            "mem_info_vram_used": 5 * GIB,
            "mem_info_gtt_total": 250 * GIB,
            "mem_info_gtt_used": 3 * GIB,
            "hwmon/hwmon3/name": "amdgpu",
            "hwmon/hwmon3/power1_average": 210_000_000,
            "hwmon/hwmon3/power1_cap": 300_000_000,
            "hwmon/hwmon3/temp1_input": 51_000,
            "hwmon/hwmon3/temp2_input": 64_000,
            "hwmon/hwmon3/freq1_input": 1_700_000_000,
        }
        return self.card("amdgpu", pci_id, bus).write(files)

    def kfd(self, bus, partition=0, *, memory=64 * GIB, denied=False, render_node=True):
        """Add KFD's next GPU node, after two for CPUs. Gives its gpu_id."""
        nodes = Folder(self.path / KFD / "topology/nodes")
        nodes.write({f"{n}/properties": "cpu_cores_count 32\nsimd_count 0" for n in (0, 1)})
        (self.path / KFD / "proc").mkdir(exist_ok=True)
        number, minor = self._nodes + 2, self._nodes + 128
        self._nodes += 1
        if denied:  # file modes do not stop root, so a folder stands in for the cgroup's refusal
            (nodes.path / f"{number}/properties").mkdir(parents=True)
            return None
        facts = {
            "simd_count": 440,
            "simd_per_cu": 4,
            "vendor_id": 0x1002,
            "device_id": 0x740F,
            "location_id": bus << 8 | partition,
            "domain": 0,
            "drm_render_minor": minor,
            "unique_id": bus << 56 | 0xABC,
        }
        nodes.write(
            {
                f"{number}/properties": "\n".join(f"{key} {value}" for key, value in facts.items()),
                f"{number}/gpu_id": 1000 + number,
                f"{number}/mem_banks/0/properties": f"heap_type 1\nsize_in_bytes {memory}",
            }
        )
        if render_node:
            self.write({f"dev/dri/renderD{minor}": ""})
        return 1000 + number

    def lumi(self, allocated):
        """Four MI250X modules behind a console chip. Die n is 10 n + 1 % busy."""
        self.card("ast", "1A03:2000", 0x62)
        for die, bus in enumerate(LUMI_BUSES):
            first = die % 2 == 0
            power = {"power1_average": first * 400_000_000, "power1_cap": first * 560_000_000}
            card = self.amd(bus, "1002:7408").write({"gpu_busy_percent": 10 * die + 1})
            card.write({f"hwmon/hwmon3/{name}": value for name, value in power.items()})
            self.kfd(bus, denied=die not in allocated)

    def intel(self, driver, bus, tiles=1):
        """Bus 0 is the integrated GPU, which has no hwmon."""
        node = f"renderD{128 + self._cards}"
        card = self.card(driver, "8086:56A5", bus).write({f"drm/{node}/dev": "226:128"})
        self.write({f"dev/dri/{node}": ""})
        card.node, card.driver, card.bus = node, driver, address(bus)
        for n in range(tiles):
            if driver == "xe":
                unit = {"freq0/act_freq": 2400, "gtidle/idle_residency_ms": 500, "gtidle/name": f"gt{n}-rc"}
                card.write({f"tile{n}/gt{n}/{name}": value for name, value in unit.items()})
            else:
                card.write({f"../gt/gt{n}/rps_act_freq_mhz": 2400, f"../gt/gt{n}/rc6_residency_ms": 500})
        if bus:
            n = 2 if driver == "xe" else 1
            sensors = {"name": driver, f"energy{n}_input": 10**9, f"temp{n}_input": 56_000}
            sensors[f"power{n}_max"] = 55_000_000
            card.write({f"hwmon/hwmon2/{name}": value for name, value in sensors.items()})
        return card

    def open(self, pid, descriptor, card, client, keys):
        """Give a process a descriptor on a card, or update its fdinfo. A client of None is an old kernel."""
        facts = {"driver": card.driver, "client-id": client, "pdev": card.bus, **keys} if client else {}
        lines = ["pos:\t0", *(f"drm-{key}:\t{value}" for key, value in facts.items())]
        self.write({f"proc/{pid}/fdinfo/{descriptor}": "\n".join(lines)})
        self.link(pid, descriptor, f"/dev/dri/{card.node}")

    def link(self, pid, descriptor, target):
        link = self.path / f"proc/{pid}/fd/{descriptor}"
        if not link.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
