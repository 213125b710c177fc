"""What a trainer says about the evaluations and checkpoints of its run, most of which a short trial never sees."""

from time import monotonic
from typing import Any, NamedTuple

from gpuwidget.instrument import recipients

_OPTIMIZER_BYTES = 8
"""Adam keeps two 32-bit numbers for each weight that it trains."""


class Schedule(NamedTuple):
    """A trainer's plan, in optimizer steps. It is stored as the recording's `info["schedule"]`."""

    first_step: float
    """The steps that were done before this run resumed."""
    last_step: float
    evaluate_every: float | None
    """None if it never evaluates."""
    evaluation_steps: float | None
    """The training steps that have as much data as one evaluation. None if that does not bound its time."""
    save_every: float | None
    """None if it never saves."""
    checkpoint_bytes: float

    def send(self) -> None:
        """Tell it to whatever is recording."""
        recipients.send("info", monotonic(), schedule=self._asdict())


def checkpoint_bytes(model: Any) -> int:
    """About how large a checkpoint of a torch module is, with its optimizer's state."""
    saves_frozen = not hasattr(model, "peft_config")  # A LoRA checkpoint has only the weights that it trains.
    return sum(
        weight.numel() * (weight.element_size() + _OPTIMIZER_BYTES * weight.requires_grad)
        for weight in model.parameters()
        if weight.requires_grad or saves_frozen
    )
