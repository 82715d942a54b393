"""What schedules and launch limits need to know about a GPU."""

from __future__ import annotations

from dataclasses import dataclass

from inbounds.indexing.errors import ArgumentError

MAX_BLOCKS = 2**31 - 1
MAX_THREADS = 1024
MAX_ARGUMENT_BYTES = 4096
KIB = 1 << 10
MIB = 1 << 20


@dataclass(frozen=True, slots=True)
class Device:
    capability: int  # 90 for sm_90
    multiprocessors: int
    shared_bytes: int  # the most that one block may ask for
    l2_bytes: int

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}"


H100 = Device(90, 132, 227 * KIB, 50 * MIB)
_TYPICAL = {
    device.arch: device
    for device in (
        Device(75, 40, 64 * KIB, 4 * MIB),  # T4
        Device(80, 108, 163 * KIB, 40 * MIB),  # A100
        Device(86, 72, 99 * KIB, 6 * MIB),  # A10
        Device(89, 142, 99 * KIB, 96 * MIB),  # L40
        H100,
        Device(100, 148, 227 * KIB, 126 * MIB),  # B200
        Device(120, 170, 99 * KIB, 96 * MIB),  # RTX 5090
    )
}


def typical_device(arch: str) -> Device:
    """A well-known GPU of an architecture such as `sm_80`."""
    if arch not in _TYPICAL:
        raise ArgumentError(f"unknown architecture {arch!r}; choose from {', '.join(_TYPICAL)}")
    return _TYPICAL[arch]
