"""A container's size, and what Modal asks for it."""

from dataclasses import dataclass

from rollyard.core.errors import UsageError, did_you_mean

PRICES_OF = "November 2026"

# Dollars a second, from modal.com/pricing.
_CORE, _GIB = 0.0000131, 0.00000222
_GPUS = {
    "T4": 0.000164,
    "L4": 0.000222,
    "A10": 0.000306,
    "L40S": 0.000542,
    "A100": 0.000583,
    "A100-40GB": 0.000583,
    "A100-80GB": 0.000694,
    "RTX-PRO-6000": 0.000842,
    "H100": 0.001097,
    "H200": 0.001261,
    "B200": 0.001736,
    "B300": 0.001972,
}


@dataclass(frozen=True, slots=True)
class Machine:
    """The CPU, memory and GPU of one container."""

    cpu: float
    """In physical cores."""
    memory: int
    """In MiB."""
    gpu: str | None = None

    @property
    def price_per_hour(self) -> float:
        gpu = _GPUS[self.gpu] if self.gpu else 0
        return round(3600 * (self.cpu * _CORE + self.memory / 1024 * _GIB + gpu), 4)


def gpu_named(name: str) -> str:
    """Return a GPU's name in Modal's spelling. Modal rejects a bad one only after the build."""
    if name.upper() not in _GPUS:
        hint = did_you_mean(name, _GPUS)
        raise UsageError(f"no GPU is named '{name}'.{hint} Choose one of: {', '.join(_GPUS)}.")
    return name.upper()
