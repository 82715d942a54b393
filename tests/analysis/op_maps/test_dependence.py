"""Every map against the evaluator: which outputs change when one input element does."""

from random import Random

import numpy as np
import pytest

from inbounds.analysis import input_to_output, output_to_input
from inbounds.analysis.hlo.evaluator import evaluate
from inbounds.analysis.hlo.parser import parse_hlo
from inbounds.analysis.op_maps import operand_map
from tests.analysis.op_maps import programs
from tests.analysis.op_maps.relations import pairs

# XLA's conventions: these operands are mapped from output elements that may not read them.
WIDENED = {("pad", 1), ("dynamic-update-slice", 0), ("convolution", 1)}


def arguments_for(entry, rng):
    def argument(shape):
        if shape.element.is_integer:
            return np.array([rng.randint(-1, 3) for _ in range(shape.size)], np.int32).reshape(
                shape.dimensions
            )
        return np.ones(shape.dimensions, np.float32)

    return [argument(parameter.array) for parameter in entry.parameters]


def reader(arguments):
    def read(operand, at):
        inside = all(0 <= c < size for c, size in zip(at, arguments[operand].shape, strict=True))
        return int(arguments[operand][at]) if inside else None

    return read


def dependence(entry, arguments, operand, values):
    """The pairs of an output element and an input element that, set to one of `values`, changes it."""
    before, found = evaluate(entry, arguments), set()
    for element in np.ndindex(arguments[operand].shape):
        for value in values:
            changed = [argument.copy() for argument in arguments]
            changed[operand][element] = value
            found |= {(tuple(at), element) for at in np.argwhere(evaluate(entry, changed) != before).tolist()}
    return found


def flipped(relation):
    return {(second, first) for first, second in relation}


def in_layout_order(relation, *shapes):
    return {
        tuple(
            tuple(at[axis] for axis in reversed(shape.minor_to_major))
            for at, shape in zip(pair, shapes, strict=True)
        )
        for pair in relation
    }


def check(text, rng):
    entry = parse_hlo(text).entry
    root, arguments = entry.root, arguments_for(entry, rng)
    read = reader(arguments)
    logical, physical = output_to_input(root), output_to_input(root, physical=True)
    for operand, given in enumerate(root.operands):
        claimed = pairs(logical[operand], read)
        assert flipped(pairs(input_to_output(root, operand)[0], read)) == claimed, text
        laid_out = in_layout_order(claimed, root.array, given.array)
        assert pairs(physical[operand], read) == laid_out, text
        assert flipped(pairs(input_to_output(root, operand, physical=True)[0], read)) == laid_out, text
        if root.opcode != "fusion":
            assert pairs([operand_map(root, operand)], read) == claimed, text
        if given.array.element.is_integer:
            distinct = [
                a if a.dtype == np.int32 else np.arange(1, a.size + 1, dtype=a.dtype).reshape(a.shape)
                for a in arguments
            ]
            assert dependence(entry, distinct, operand, (0, 2)) <= pairs(logical[operand]), text
        elif (root.opcode, operand) in WIDENED:
            assert dependence(entry, arguments, operand, [5]) <= claimed, text
        else:
            assert dependence(entry, arguments, operand, [5]) == claimed, text


@pytest.mark.parametrize("family", programs.FAMILIES)
def test_maps_relate_exactly_the_elements_that_depend_on_each_other(family):
    for seed in range(60 if family in (programs.moved, programs.fusion) else 15):
        rng = Random(seed)
        check(family(rng), rng)


@pytest.mark.parametrize(
    ("operand", "result", "opcode"),
    [("f32[3]", "u8[3,4]", "bitcast-convert"), ("u8[3,4]", "f32[3]", "bitcast-convert"),
     ("f32[2,3]{0,1}", "u16[4,3]", "bitcast"), ("u16[4,3]{0,1}", "f32[6]", "bitcast")],
)  # fmt: skip
def test_a_change_of_width_relates_elements_that_share_bytes(operand, result, opcode):
    entry = parse_hlo(programs.program([operand], opcode, result=result)).entry
    given = entry.parameters[0].array
    all_bytes_set = np.frombuffer(b"\x21" * given.element.bytes, given.element.dtype)
    expected = dependence(entry, [np.zeros(given.dimensions, given.element.dtype)], 0, all_bytes_set)
    assert pairs(output_to_input(entry.root)[0]) == expected
    assert flipped(pairs(input_to_output(entry.root)[0])) == expected


@pytest.mark.parametrize(
    ("window", "windows"), [("size=3 stride=2 pad=1_1", 4), ("size=2 stride=3", 2), ("size=3", 5)]
)
def test_select_and_scatter_reads_the_windows_over_an_element(window, windows):
    select = (
        "ge { a = f32[] parameter(0) b = f32[] parameter(1) ROOT r = pred[] compare(a, b), direction=GE }\n"
    )
    attributes = f"window={{{window}}}, select=ge, scatter=add"
    entry = parse_hlo(
        select + programs.program(["f32[7]", f"f32[{windows}]", "f32[]"], "select-and-scatter", attributes)
    ).entry
    found = [set(), set(), set()]
    for peak in np.eye(7, dtype=np.float32):
        arguments = [peak, np.ones(windows, np.float32), np.zeros((), np.float32)]
        for operand, relation in enumerate(found):
            relation |= dependence(entry, arguments, operand, (-5, 5))
    for operand, maps in enumerate(output_to_input(entry.root)):
        assert pairs(maps) == found[operand] == flipped(pairs(input_to_output(entry.root, operand)[0]))
