"""The next step that a finding proposes."""

import math

import numpy as np

from gpuwidget.analysis.description import model_name
from gpuwidget.analysis.findings.evidence import CpuUse, DeviceEvidence, RunEvidence
from gpuwidget.analysis.naming import listed
from gpuwidget.analysis.timeline.parts import Lane
from gpuwidget.profiles import find_model

PREPROCESS = "or preprocess ahead of time or on the GPU."
MORE_CPU = f"Ask for more cores, since all the CPU time that the program may use is in use, {PREPROCESS}"
FOR_CAUSE = {
    "data": "Give the data loader more workers (num_workers) and prefetch, or preprocess ahead of time.",
    "io": "Do that less often, ahead of time, or in a background thread; copy data to a local disk first.",
    "python": "Take that work out of the loop, vectorise it, or move it to the GPU or the data loader's workers.",
    "checkpoint": "Save less often, save to a local disk and copy from there, or save in the background, "
    "as torch.distributed.checkpoint.async_save does.",
    "startup": "Do that once in a job without a GPU and load the result, or ask for the GPU only afterwards.",
    "compile": "Keep the compiler's cache between runs, on a disk that outlives the job "
    "(TORCHINDUCTOR_CACHE_DIR, JAX_COMPILATION_CACHE_DIR), and keep the shapes of the inputs fixed.",
    "gpu_call": "The CPU hands out work slower than the GPU does it: use larger batches, torch.compile or "
    "CUDA graphs, and check that these tensors are on the GPU.",
}

_LARGEST_SLICE = 0.5
"""No slice short of the whole GPU has more than this fraction of its memory."""
_WORKERS_AT_EASE = 0.5
"""Workers that load for less than this fraction of their time are not too few."""


def for_slow_loader(run: RunEvidence, lane: Lane, lost: float, cpu: CpuUse | None) -> str:
    """How many DataLoader workers would keep up, given that the GPU lost `lost` seconds to the present ones."""
    rows = lane.work_rows[~np.isnan(lane.work_rows["workers"])]
    saturated = cpu is not None and cpu.of_all_cores >= run.limits.cpu_saturated
    looping = rows["dt"].sum()
    if not looping > lost:
        return MORE_CPU if saturated else FOR_CAUSE["data"]
    workers = int(rows["workers"][rows["dt"].argmax()])
    sampled = run.timeline.stacks.workers_of(lane.stack_rows)["seconds"].sum()
    if workers and not saturated and 0 < sampled < _WORKERS_AT_EASE * workers * looping:
        return (
            f"The loader's {workers} worker(s) rest most of the time, so more would not help. Keep them alive "
            "between epochs (persistent_workers=True), and let them work further ahead (prefetch_factor)."
        )
    # Without workers, loading takes as long as the loop waits. Workers that cannot keep up load all the time.
    loading = workers * looping if workers else np.nansum(rows["waiting"])
    needed = max(workers + 1, math.ceil(loading / (looping - lost) - 0.05))
    advice = (
        f"Give the loader more workers: num_workers={needed} would keep up, where it has {workers}."
        if workers
        else f"Give the loader workers: num_workers={needed} would keep up."
    )
    sharing = sum(other.node == lane.node for other in run.timeline.lanes if other.rank is not None) or 1
    if cpu and saturated and cpu.cores < sharing * workers:
        return MORE_CPU  # The workers that it has do not get a core each, so their number says nothing.
    if cpu and (saturated or (workers == 0 and cpu.busiest >= run.limits.cpu_saturated)):
        cores = sharing * (needed + 1)
        advice += f" Ask for {cores} cores to run them on; it has {cpu.cores:.3g}." * bool(cores > cpu.cores)
    return advice


def fill_or_shrink(device: DeviceEvidence, remedy: str) -> str:
    """Advice for a device with too little to do. Larger batches and smaller devices both need memory to spare."""
    if device.run.figures.ran_out_of_memory or device.is_full(device.memory_needed + device.others_memory):
        return f"Try {remedy}; memory is too full for larger batches."
    if device.memory.growth:
        return f"Try {remedy}, and stop the growth of memory before you change the batches or the device."
    smaller = _smaller_device(device)
    return f"Try larger batches or {remedy}{f', or run on {smaller}' if smaller else ''}."


def _smaller_device(device: DeviceEvidence) -> str | None:
    """Words to follow "run on". Where the site lists its offers, they name only those that hold the memory."""
    facts, memory = device.facts, device.memory
    needed = 0 if memory.grabbed else min(memory.needed, memory.ceiling)
    # The forecast says where a run on a slice could go.
    if facts["kind"] == "slice" or needed > _LARGEST_SLICE * facts["mem_total"]:
        return None
    site, model = device.run.site, find_model(facts["name"], facts["mem_total"], facts["profiles"])
    if offers := site.offers_for(model_name(facts)):
        too_small = {one.name for one in model.profiles if one.mem_total < needed} if model else set()
        whole = {model.profiles[-1].name} if model else set()
        slices = [
            offer.profile
            for offer in offers
            if offer.profile and offer.profile.partition("+")[0] not in too_small | whole
        ]
        return f"a slice (on offer: {listed(slices)})" if slices else None
    return "a smaller device such as a MIG slice" if model and not site.offers else "a smaller device"
