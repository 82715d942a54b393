"""What one warp request costs: sectors of global memory, and passes through shared memory.

A request is given as the byte address of each lane, in lane order. A lane that takes no part
has a negative address, or lies past the end of the sequence.
"""

from collections import Counter
from collections.abc import Sequence

WARP_SIZE = 32
SECTOR_BYTES = 32
BANKS = 32
BANK_BYTES = 4


def sectors(addresses: Sequence[int], width: int) -> int:
    """Count the 32-byte sectors touched when each lane accesses `width` bytes."""
    return len(_units(addresses, width, SECTOR_BYTES))


def ideal_sectors(addresses: Sequence[int], width: int) -> int:
    """Count the sectors that the same distinct bytes would fill if they were adjacent."""
    return -(-len(_units(addresses, width, 1)) // SECTOR_BYTES)


def wavefronts(addresses: Sequence[int], width: int) -> int:
    """Count the passes that shared memory needs when each lane accesses `width` bytes.

    A bank serves one 4-byte word in a pass, to every lane that wants it. Lanes are served
    together by warps, or by halves and quarters of a warp for 8- and 16-byte accesses.
    """
    return sum(
        max(Counter(word % BANKS for word in words).values(), default=0)
        for words in _phases(addresses, width)
    )


def ideal_wavefronts(addresses: Sequence[int], width: int) -> int:
    """Count the passes that the same request would need with no bank conflict."""
    return sum(1 for words in _phases(addresses, width) if words)


def _phases(addresses: Sequence[int], width: int) -> list[set[int]]:
    """Return the words wanted by each group of lanes that is served together."""
    lanes = min(WARP_SIZE, BANKS * BANK_BYTES // width)
    if lanes < WARP_SIZE and _lanes_pair_up(addresses):
        lanes *= 2
    return [
        _units(addresses[first : first + lanes], width, BANK_BYTES)
        for first in range(0, len(addresses), lanes)
    ]


def _lanes_pair_up(addresses: Sequence[int]) -> bool:
    """Say whether neighbours at distance 1, or at distance 2, always share their address."""
    active = {lane: address for lane, address in enumerate(addresses) if address >= 0}
    return any(
        all(active.get(lane ^ distance, address) == address for lane, address in active.items())
        for distance in (1, 2)
    )


def _units(addresses: Sequence[int], width: int, size: int) -> set[int]:
    """Return the numbers of the `size`-byte units that the accesses touch."""
    return {
        unit
        for address in addresses
        if address >= 0
        for unit in range(address // size, (address + width - 1) // size + 1)
    }
