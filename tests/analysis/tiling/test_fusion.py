import pytest

from inbounds.analysis.hlo.parser import parse_hlo
from inbounds.analysis.tiling import fuse_dot
from inbounds.indexing.errors import ArgumentError, UnsupportedError
from tests.analysis.tiling.agreement import fused

CONTRACT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def product(producers, consumers="", k=4, **options):
    """`lhs` is defined by the producers, whose parameters start at 1."""
    return fused(
        f"w = f32[{k},2] parameter(0)\n{producers}\ndot = dot(lhs, w), {CONTRACT}\n{consumers}", **options
    )


def spec_of(fusion, name):
    return next(tile.spec for tile in fusion.tiles if tile.instruction.name == name)


def fields(fusion, name, dimension):
    fragments = spec_of(fusion, name).dimensions[dimension]
    return [
        (f.stride, f.count, f.slice_start, f.sliced_count, f.subfragments, f.broadcast_multiplier)
        for f in fragments
    ]


def refusals(fusion):
    return {d.instruction.name: d.refusal for d in fusion.decisions if d.refusal}


def names(instructions):
    return {op.name for op in instructions}


def test_a_slice_keeps_the_whole_count():
    fusion = product("x = f32[10,9] parameter(1)  lhs = slice(x), slice={[2:8],[3:7]}")
    assert fields(fusion, "x", 0) == [(9, 10, 2, 6, (6,), 1)]
    assert fields(fusion, "x", 1) == [(1, 9, 3, 4, (4,), 1)]


def test_a_strided_slice_fixes_a_minor_fragment():
    fusion = product("x = f32[6,8] parameter(1)  lhs = slice(x), slice={[0:6],[1:8:2]}")
    assert fields(fusion, "x", 1) == [(2, 4, 0, 4, (4,), 1), (1, 2, 1, 1, (1,), 1)]


def test_later_operands_of_a_concatenate_start_below_zero():
    fusion = product(
        "a = f32[2,4] parameter(1)  b = f32[3,4] parameter(2)  lhs = concatenate(a, b), dimensions={0}"
    )
    assert fields(fusion, "a", 0) == [(4, 2, 0, 2, (2,), 1)]
    assert fields(fusion, "b", 0) == [(4, 3, -2, 3, (3,), 1)]


def test_one_array_is_read_in_two_ways():
    fusion = product(
        """x = f32[3,4] parameter(1)
        a = slice(x), slice={[0:3],[2:4]}  b = slice(x), slice={[0:3],[0:2]}
        lhs = concatenate(a, b), dimensions={1}"""
    )
    halves = [tile.spec.dimensions[1][0] for tile in fusion.reads if tile.instruction.name == "x"]
    assert [(half.slice_start, half.live) for half in halves] == [(2, range(2)), (-2, range(2, 4))]


def test_a_layer_of_stacked_weights_is_read_at_its_offset():
    fusion = product(
        """x = f32[5,6,4] parameter(1)  i = s32[] parameter(2)  zero = s32[] constant(0)
        layer = dynamic-slice(x, i, zero, zero), dynamic_slice_sizes={1,6,4}  lhs = f32[6,4] reshape(layer)"""
    )
    assert fields(fusion, "x", 0) == [(4, 30, 0, 30, (6, 5), 1)]
    (offset,) = spec_of(fusion, "x").dimensions[0][0].offsets
    assert (offset.scalar.name, offset.last, offset.scale) == ("i", 4, 6)


def test_group_scales_repeat_each_element():
    fusion = product(
        """q = s8[2,3,4] parameter(1)  s = f32[2,3] parameter(2)
        wide = f32[2,3,4] convert(q)  scales = f32[2,3,4] broadcast(s), dimensions={0,1}
        scaled = multiply(wide, scales)  lhs = f32[2,12] reshape(scaled)""",
        k=12,
    )
    assert not refusals(fusion) and not fusion.major_parts
    assert fields(fusion, "q", 1) == [(1, 12, 0, 12, (4, 3), 1)]
    assert fields(fusion, "s", 1) == [(1, 3, 0, 3, (3,), 4)]


def test_reshapes_need_not_line_up_if_nothing_tells_the_axes_apart():
    fusion = product("x = f32[4,6] parameter(1)  y = negate(x)  lhs = f32[6,4] reshape(y)")
    assert fields(fusion, "x", 0) == [(4, 6, 0, 6, (6,), 1)]


def test_physical_equivalence_ignores_subfragments_only():
    flat, grouped, transposed = (
        spec_of(product(f"x = f32[{shape} parameter(1)  lhs = f32[6,4] reshape(x)"), "x")
        for shape in ("24]", "2,3,4]", "6,4]{0,1}")
    )
    assert flat != grouped and flat.is_physically_equivalent(grouped)
    assert not flat.is_physically_equivalent(transposed)


MERGED_HEADS = "x = f32[2,4,3] parameter(1)  t = transpose(x), dimensions={0,2,1}  lhs = f32[6,4] reshape(t)"


@pytest.mark.parametrize(("split", "root"), [("2,3", "out"), ("3,2", "parts")])
def test_the_stored_value_must_split_a_dimension_as_the_operand_does(split, root):
    fusion = product(
        MERGED_HEADS,
        f"parts = f32[{split},2] reshape(dot)\n"
        f"out = f32[{split[0]},2,{split[2]}] transpose(parts), dimensions={{0,2,1}}",
    )
    assert fusion.root.instruction.name == root
    assert {str(loop): runs for loop, runs in fusion.major_parts.items()} == {"M": 2}
    assert root == "out" or "both 2 and 3 runs" in refusals(fusion)["out"]


def test_operands_must_split_the_contracting_dimension_alike():
    fusion = fused(
        f"""x = f32[2,5,3] parameter(0)  xt = f32[5,2,3] transpose(x), dimensions={{1,0,2}}
        lhs = f32[5,6] reshape(xt)
        y = f32[3,4,2] parameter(1)  yt = f32[3,2,4] transpose(y), dimensions={{0,2,1}}
        rhs = f32[6,4] reshape(yt)
        dot = dot(lhs, rhs), {CONTRACT}"""
    )
    assert list(refusals(fusion)) == ["yt"] and "K would be split into both 2 and 3" in refusals(fusion)["yt"]


SPLIT_K = """x = f32[3,8] parameter(0)  lhs = f32[3,2,4] reshape(x)
    y = f32[8,5] parameter(1)  rhs = f32[2,4,5] reshape(y)
    dot = dot(lhs, rhs), lhs_batch_dims={1}, lhs_contracting_dims={2},
        rhs_batch_dims={0}, rhs_contracting_dims={1}"""


def test_split_k_is_the_major_part_of_the_contracting_dimension():
    fusion = fused(SPLIT_K, split_k=2)
    assert fields(fusion, "x", 2) == [(1, 8, 0, 8, (4, 2), 1)] and fields(fusion, "x", 1) == []
    assert fields(fusion, "y", 1) == [(5, 8, 0, 8, (4, 2), 1)]
    assert fields(fusion, "dot", 0) == [(15, 2, 0, 2, (2,), 1)]
    assert fusion.properties.noncontracting("lhs") == (0,) and fusion.properties.splittable("lhs") == (0, 2)


def test_split_k_conflicts_with_another_split():
    other = """p = f32[4,3,2] parameter(0)  t = f32[3,4,2] transpose(p), dimensions={1,0,2}
        x = f32[3,8] reshape(t)"""
    assert (
        "both 2 and 4" in refusals(fused(SPLIT_K.replace("x = f32[3,8] parameter(0)", other), split_k=2))["t"]
    )


@pytest.mark.parametrize("split_k", [4, 0, -2])
def test_split_k_must_match_the_dot(split_k):
    with pytest.raises(ArgumentError, match=f"split-K by {split_k}"):
        fused(SPLIT_K, split_k=split_k)


OFFSET = "i = s32[] parameter(2)"
PRODUCER_REFUSALS = {
    "not traced through reverse": "x = f32[6,4] parameter(1)  lhs = reverse(x), dimensions={0}",
    "through custom-call": 'lhs = f32[6,4] custom-call(), custom_call_target="f"',
    "through get-tuple-element": "x = (f32[6,4]) parameter(1)  lhs = get-tuple-element(x), index=0",
    "no elements": """x = f32[6,4] parameter(1)  y = f32[0,4] parameter(2)
        lhs = concatenate(x, y), dimensions={0}""",
    "tiled layout": "x = f32[24]{0:T(8)} parameter(1)  lhs = f32[6,4] bitcast(x)",
    "width": "x = u8[6,4,4] parameter(1)  lhs = f32[6,4] bitcast-convert(x)",
    "do not line up": """x = f32[6,4] parameter(1)  t = f32[4,6] transpose(x), dimensions={1,0}
        lhs = f32[6,4] reshape(t)""",
    "3 fragments": """x = f32[2,3,2,4] parameter(1)  t = f32[2,3,2,4] transpose(x), dimensions={2,1,0,3}
        lhs = f32[12,4] reshape(t)""",
    "stride 2 does not divide": "x = f32[6,7] parameter(1)  lhs = slice(x), slice={[0:6],[0:7:2]}",
    "multiples of 4": "x = f32[26] parameter(1)  s = slice(x), slice={[2:26]}  lhs = f32[6,4] reshape(s)",
    "split after it": f"""x = f32[30] parameter(1) {OFFSET}
        s = dynamic-slice(x, i), dynamic_slice_sizes={{24}}
        lhs = f32[6,4] reshape(s)""",
    "which operand": f"""x = f32[4,4] parameter(1) {OFFSET}
        c = concatenate(x, x), dimensions={{0}}
        lhs = dynamic-slice(c, i, i), dynamic_slice_sizes={{6,4}}""",
    "9 arrays": "".join(f"x{k} = f32[1,4] parameter({k + 1}) " for k in range(9))
    + f"lhs = concatenate({', '.join(f'x{k}' for k in range(9))}), dimensions={{0}}",
}


@pytest.mark.parametrize("reason", PRODUCER_REFUSALS)
def test_a_refused_producer_is_loaded(reason):
    fusion = product(PRODUCER_REFUSALS[reason])
    ((name, given),) = refusals(fusion).items()
    assert reason in given and name in names(tile.instruction for tile in fusion.reads)


CONSUMER_REFUSALS = {
    "and not reverse": "r = reverse(dot), dimensions={0}",
    "different elements": "t = f32[2,2] transpose(dot), dimensions={1,0}  r = add(dot, t)",
    "since r is refused": "e = exponential(dot)  r = reverse(dot), dimensions={0}  both = tuple(e, r)",
}


@pytest.mark.parametrize("reason", CONSUMER_REFUSALS)
def test_the_dot_is_stored_before_a_refused_consumer(reason):
    fusion = product("lhs = f32[2,4] parameter(1)", CONSUMER_REFUSALS[reason])
    assert fusion.root is fusion.dot and not fusion.consumers
    assert any(reason in given for given in refusals(fusion).values())


def test_a_result_of_one_element_is_not_spread():
    fusion = fused(
        f"""x = f32[1,1] parameter(0)  y = f32[3] parameter(1)  dot = dot(x, x), {CONTRACT}
        low = f32[] reshape(dot)  r = clamp(low, y, y)"""
    )
    assert "spreads" in refusals(fusion)["r"]


GATED = """b = f32[2] parameter(2)  bias = f32[6,2] broadcast(b), dimensions={1}  sum = add(dot, bias)
    gate = logistic(sum)  out = multiply(sum, gate)"""


def test_consumers_fuse_through_a_diamond():
    fusion = product("lhs = f32[6,4] parameter(1)", GATED)
    assert names(fusion.consumers) == {"sum", "gate", "out"}
    assert names(fusion.fused) == {"dot", "bias", "sum", "gate", "out"}
    assert fields(fusion, "b", 0) == [] and fields(fusion, "b", 1) == [(1, 2, 0, 2, (2,), 1)]


@pytest.mark.parametrize("kept", [{"outside": ["out"]}, {"outside": ["gate"]}, {"results": ["sum"]}])
def test_the_fusion_ends_where_a_value_is_needed(kept):
    assert product("lhs = f32[6,4] parameter(1)", GATED, **kept).root.instruction.name == "sum"


def test_a_producer_stays_outside_on_request():
    fusion = product("x = f32[6,4] parameter(1)  e = exponential(x)  lhs = negate(e)", outside=["e"])
    assert refusals(fusion) == {"e": "another kernel computes it"}


def decided(producers, columns, **options):
    body = f"w = bf16[64,{columns}] parameter(0) {producers} dot = dot(lhs, w), {CONTRACT}"
    entry = parse_hlo(f"ENTRY e {{ {body} }}").entry
    return refusals(fuse_dot(entry.root, entry.instructions, **options))


def test_a_producer_fuses_only_if_that_moves_no_more_bytes():
    narrowing = "x = f32[64,64] parameter(1)  lhs = bf16[64,64] convert(x)"
    assert not decided(narrowing, 3 * 128)
    assert "65,536 bytes fused and 57,344 apart" in decided(narrowing, 4 * 128)["lhs"]
    assert not decided(narrowing, 4 * 128, weigh_traffic=False)
    assert "need its result anyway" in decided(f"{narrowing}  other = negate(lhs)", 128)["lhs"]
    assert not decided(
        "x = s8[64,64] parameter(1)  lhs = bf16[64,64] convert(x)  other = negate(lhs)", 1 << 20
    )


def test_long_chains_stop_at_the_limit():
    before = "".join(f"x{k + 1} = add(x{k}, x{k})\n" for k in range(1500))
    after = "".join(f"y{k + 1} = negate(y{k})\n" for k in range(1500))
    entry = parse_hlo(
        f"e {{ x0 = f32[2,2] parameter(0) {before} y0 = dot(x1500, x0), {CONTRACT} {after} }}"
    ).entry
    dot = next(op for op in entry.instructions if op.opcode == "dot")
    assert [
        "more than 1024 ops" in reason for reason in refusals(fuse_dot(dot, entry.instructions)).values()
    ] == [True] * 2


def test_only_a_dot_with_tiles_is_analysed():
    with pytest.raises(ArgumentError, match="this is a negate"):
        fused("x = f32[4] parameter(0)  dot = negate(x)")
    with pytest.raises(UnsupportedError, match="no tiles"):
        fused("x = f32[4] parameter(0)  dot = dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}")
