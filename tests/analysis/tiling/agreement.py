"""Holds every spec of a fusion against the composed op maps of the same path."""

from inbounds.analysis import input_to_output
from inbounds.analysis.hlo.parser import parse_hlo
from inbounds.analysis.op_maps import operand_map
from inbounds.analysis.tiling import fuse_dot
from inbounds.indexing.map import IndexingMap
from tests.analysis.op_maps.relations import pairs


def fused(body, outside=(), results=(), **options):
    """The fusion of the dot named `dot`, with its specs checked."""
    entry = parse_hlo(f"ENTRY e {{\n{body}\n}}").entry
    named = {op.name: op for op in entry.instructions}
    fusion = fuse_dot(
        named["dot"],
        entry.instructions,
        [named[n] for n in outside],
        results=[named[n] for n in results],
        **options,
    )
    for tile, path in _paths(fusion):
        expected = {(_folded(fusion, tile, at), _address(tile, element)) for at, element in pairs([path])}
        assert pairs([tile.spec.to_map()]) == expected, (body, tile)
        if not any(fragment.offsets for fragments in tile.spec.dimensions for fragment in fragments):
            assert {(at, _by_public_fields(tile.spec, at)) for at, _ in expected} == expected, (body, tile)
    return fusion


def _paths(fusion):
    consumers = {fusion.dot: IndexingMap.identity(fusion.dot.instruction.array.dimensions)}
    pending = [
        (tile, IndexingMap.identity(tile.instruction.array.dimensions)) for tile in fusion.dot.operands
    ]
    for tile in fusion.tiles:
        for number, operand in enumerate(tile.operands):
            if operand in consumers:
                consumers[tile] = consumers[operand].then(input_to_output(tile.instruction, number)[0][0])
        if tile in consumers and tile is not fusion.dot:
            pending += [(o, path) for o, path in _steps(tile, consumers[tile]) if o not in consumers]
    for tile, path in pending:
        pending += _steps(tile, path)
    return [*consumers.items(), *pending]


def _steps(tile, path):
    return [(o, path.then(operand_map(tile.instruction, number))) for number, o in enumerate(tile.operands)]


def _folded(fusion, tile, at):
    """Under split-K, a spec counts the batch dimension before K as part of K."""
    if fusion.properties.split_k == 1 or tile.scope == "output":
        return at
    (k,) = fusion.dot.instruction.attributes[f"{tile.scope}_contracting_dims"]
    size = fusion.properties.tensor(tile.scope).array.dimensions[k]
    return (*at[: k - 1], 0, at[k - 1] * size + at[k], *at[k + 1 :])


def _address(tile, element):
    shape, address = tile.instruction.array, 0
    for axis in reversed(shape.minor_to_major):
        address = address * shape.dimensions[axis] + element[axis]
    return (address,)


def _by_public_fields(spec, at):
    address = 0
    for index, fragments in zip(at, spec.dimensions, strict=True):
        for fragment in fragments:
            index, digit = divmod(index // fragment.broadcast_multiplier, fragment.extent)
            address += (digit + fragment.slice_start) * fragment.stride
    return (address,)
