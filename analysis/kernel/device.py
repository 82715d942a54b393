"""What schedules and launch limits need to know about a GPU."""

from __future__ import annotations

import re
from dataclasses import dataclass

from inbounds.indexing.errors import ArgumentError

KIB = 1 << 10
MIB = 1 << 20

# CUDA's limits on a launch, which every GPU shares.
MAX_BLOCKS = 2**31 - 1
MAX_THREADS = 1024
MAX_ARGUMENT_BYTES = 4096

_OLDEST_CAPABILITY = 70  # warps first had the barrier and the match instruction that kernels use
_FEWEST_REGISTERS = 32  # for a thread; under a tighter launch bound, kernels spill


@dataclass(frozen=True, slots=True)
class Device:
    """The defaults are what the smallest multiprocessor has, so a plan for them runs on any."""

    capability: int  # 90 for sm_90
    multiprocessors: int
    shared_bytes: int  # the most that one block may ask for
    l2_bytes: int
    threads_per_multiprocessor: int = 1024
    blocks_per_multiprocessor: int = 16
    shared_bytes_per_multiprocessor: int = 64 * KIB
    registers_per_multiprocessor: int = 64 * KIB
    reserved_shared_bytes: int = KIB  # that CUDA keeps for each block

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}"

    @property
    def has_early_launches(self) -> bool:
        """What CUDA calls programmatic dependent launch."""
        return self.capability >= 90

    @property
    def resident_threads(self) -> int:
        """How many threads the whole GPU holds at once."""
        return self.multiprocessors * self.threads_per_multiprocessor

    def resident_blocks(self, threads: int, shared_bytes: int = 0) -> int:
        """How many such blocks one multiprocessor holds at once. Threads take room in whole warps."""
        padded = -(-threads // 32) * 32
        fitting = min(
            self.blocks_per_multiprocessor,
            self.threads_per_multiprocessor // padded,
            self.registers_per_multiprocessor // (padded * _FEWEST_REGISTERS),
            self.shared_bytes_per_multiprocessor // max(1, shared_bytes + self.reserved_shared_bytes),
        )
        return max(1, fitting)


H100 = Device(90, 132, 227 * KIB, 50 * MIB, 2048, 32, 228 * KIB)
_TYPICAL = {
    device.capability: device
    for device in (
        Device(75, 40, 64 * KIB, 4 * MIB, 1024, 16, 64 * KIB, reserved_shared_bytes=0),  # T4
        Device(80, 108, 163 * KIB, 40 * MIB, 2048, 32, 164 * KIB),  # A100
        Device(86, 72, 99 * KIB, 6 * MIB, 1536, 16, 100 * KIB),  # A10
        Device(87, 16, 163 * KIB, 4 * MIB, 1536, 16, 164 * KIB),  # Jetson AGX Orin
        Device(89, 142, 99 * KIB, 96 * MIB, 1536, 24, 100 * KIB),  # L40
        H100,
        Device(100, 148, 227 * KIB, 126 * MIB, 2048, 32, 228 * KIB),  # B200
        Device(103, 148, 227 * KIB, 126 * MIB, 2048, 32, 228 * KIB),  # B300
        Device(110, 20, 227 * KIB, 32 * MIB, 1536, 24, 228 * KIB),  # Jetson Thor
        Device(120, 170, 99 * KIB, 96 * MIB, 1536, 24, 100 * KIB),  # RTX 5090
        Device(121, 48, 99 * KIB, 24 * MIB, 1536, 24, 100 * KIB),  # GB10
    )
}


def is_passed_over(device: Device) -> bool:
    """Whether an architecture is missing from the table, although later ones are there."""
    return device.capability not in _TYPICAL and device.capability < max(_TYPICAL)


def typical_device(arch: str) -> Device:
    """A well-known GPU of an architecture such as `sm_80`. Any other gets the limits that all GPUs meet."""
    found = re.fullmatch(r"sm_([0-9]{2,3})[af]?", arch)
    if not found or int(found[1]) < _OLDEST_CAPABILITY:
        known = ", ".join(device.arch for device in _TYPICAL.values())
        raise ArgumentError(f"unknown architecture {arch!r}; name one from sm_70 on, such as {known}")
    capability = int(found[1])
    if capability in _TYPICAL:
        return _TYPICAL[capability]
    nearest = min(_TYPICAL.values(), key=lambda device: abs(device.capability - capability))
    return Device(capability, nearest.multiprocessors, 48 * KIB, nearest.l2_bytes)
