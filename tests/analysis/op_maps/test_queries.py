"""Tuples, calls, runtime variables and limits."""

import pytest

from inbounds.analysis import input_to_output, output_to_input
from inbounds.analysis.hlo.parser import parse_hlo
from inbounds.analysis.op_maps import operand_map, walk
from inbounds.indexing.errors import ArgumentError, LimitError, UnsupportedError
from tests.analysis.op_maps.programs import ADD, program
from tests.analysis.op_maps.relations import pairs


def root_of(text):
    return parse_hlo(text).entry.root


def fusion(operands, body, before=""):
    parameters = "".join(
        f"p{number} = {shape} parameter({number})\n" for number, shape in enumerate(operands)
    )
    text = program(operands, "fusion", "kind=kLoop, calls=body")
    return root_of(text.replace("ENTRY", f"{before}\nbody {{ {parameters} {body} }}\nENTRY"))


def heads(found):
    return [sorted(str(each).partition(", domain")[0] for each in maps) for maps in found]


def sources(given):
    return [(s.operand, tuple(map(str, s.coordinates)), s.clamp) for s in given.sources.values()]


def test_each_output_of_a_nested_tuple_has_its_own_maps():
    root = fusion(
        ["f32[3]", "(f32[2], f32[4])"],
        """back = reverse(p0), dimensions={0}  second = get-tuple-element(p1), index=1
        inner = tuple(second, back)  held = opt-barrier(inner)  all = tuple(p0, held)""",
    )
    assert heads(output_to_input(root, 1)) == [[], ["(d0) -> (d0)"]]
    assert pairs(output_to_input(root, 2)[0]) == {((k,), (2 - k,)) for k in range(3)}
    assert [len(pairs(maps)) for maps in input_to_output(root, 0)] == [3, 0, 3]
    assert [len(pairs(maps)) for maps in input_to_output(root, 1)] == [0, 4, 0]


def test_all_outputs_of_a_variadic_scatter_read_all_updates():
    both = """both { a = f32[] parameter(0)  b = f32[] parameter(1)
        c = f32[] parameter(2)  d = f32[] parameter(3)  r = tuple(d, c) }"""
    root = root_of(
        both
        + program(
            ["f32[5]", "f32[5]", "s32[3]", "f32[3]", "f32[3]"], "scatter", INTO_ROWS.replace("add", "both")
        )
    )
    for output in (0, 1):
        found = output_to_input(root, output)
        assert [sources(maps[0]) for maps in found] == [[], [], [], *[[(2, ("s0",), None)]] * 2]
    assert [len(maps) for maps in input_to_output(root, 4)] == [1, 1]


def test_map_is_element_wise():
    assert (
        heads(output_to_input(root_of(program(["f32[3]"] * 2, "map", "to_apply=add"))))
        == [["(d0) -> (d0)"]] * 2
    )


WINDOWS = """a = dynamic-slice(p0, {}), dynamic_slice_sizes={{3}}
    b = dynamic-slice(p0, {}), dynamic_slice_sizes={{3}}  r = add(a, b)"""


def test_offsets_from_different_sources_stay_apart():
    operands = ["f32[9]", "s32[]", "s32[]"]
    apart = output_to_input(fusion(operands, WINDOWS.format("p1", "p2")))[0]
    assert sorted(map(sources, apart)) == [[(1, (), (0, 6))], [(2, (), (0, 6))]]
    assert len(output_to_input(fusion(operands, WINDOWS.format("p1", "p1")))[0]) == 1


def test_a_source_is_traced_to_a_parameter_or_named():
    before = "s = slice(p1), slice={[2:3]}  wide = s64[1] convert(s)  i = s64[] reshape(wide)  j = negate(i) "
    found = output_to_input(fusion(["f32[9]", "s32[4]"], before + WINDOWS.format("i", "j")))[0]
    assert {each for given in found for each in sources(given)} == {(1, ("2",), (0, 6)), ("j", (), (0, 6))}


def test_a_narrowing_convert_is_a_source_of_its_own():
    (found,), _ = output_to_input(
        fusion(["f32[9]", "s32[]"], "i = s8[] convert(p1) " + WINDOWS.format("i", "i"))
    )
    assert sources(found) == [("i", (), (0, 6))]


def test_two_calls_of_one_computation_have_their_own_offsets():
    callee = """window { x = f32[9] parameter(0)  i = s32[] parameter(1)  j = negate(i)
        r = dynamic-slice(x, j), dynamic_slice_sizes={3} }"""
    body = "a = call(p0, p1), to_apply=window  b = call(p0, p2), to_apply=window  r = add(a, b)"
    found = output_to_input(fusion(["f32[9]", "s32[]", "s32[]"], body, callee))[0]
    assert sorted(sources(given)[0][0] for given in found) == ["a/j", "b/j"]


def test_reading_back_an_update_at_the_same_offset_is_the_identity():
    body = "u = dynamic-update-slice(p0, p1, p2)  r = dynamic-slice(u, p2), dynamic_slice_sizes={3}"
    assert heads(output_to_input(fusion(["f32[9]", "f32[3]", "s32[]"], body)))[1] == ["(d0) -> (d0)"]


ROWS = "offset_dims={}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1}"
INTO_ROWS = """update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0},
    index_vector_dim=1, to_apply=add"""


@pytest.mark.parametrize(
    ("indices", "values"),
    [
        ("i = s32[6] iota(), iota_dimension=0", range(6)),
        ("up = s32[6] iota(), iota_dimension=0  i = reverse(up), dimensions={0}", range(5, -1, -1)),
        ("c = s32[] constant(2)  i = s32[6] broadcast(c), dimensions={}", [2] * 6),
        ("i = s32[6] constant({-1, -1, -1, -1, -1, -1})", [-1] * 6),
    ],
)
def test_known_offsets_are_clamped_by_gather_and_dropped_by_scatter(indices, values):
    gather = fusion(["f32[4]"], f"{indices}  r = gather(p0, i), {ROWS}")
    scatter = fusion(["f32[4]", "f32[6]"], f"{indices}  r = scatter(p0, i, p1), {INTO_ROWS}")
    read = {((row,), (min(max(value, 0), 3),)) for row, value in enumerate(values)}
    written = {((row,), (value,)) for row, value in enumerate(values) if 0 <= value < 4}
    assert pairs(output_to_input(gather)[0]) == read == {(b, a) for a, b in pairs(input_to_output(gather)[0])}
    assert (
        pairs(input_to_output(scatter, 1)[0])
        == written
        == {(b, a) for a, b in pairs(output_to_input(scatter)[1])}
    )


def test_an_iota_that_wraps_is_not_folded():
    ((found,),) = output_to_input(
        fusion(["f32[300]"], f"i = s8[200] iota(), iota_dimension=0  r = gather(p0, i), {ROWS}")
    )
    assert sources(found) == [("i", ("d0",), (0, 299))]


def test_one_relation_by_two_routes_is_listed_once():
    body = """zero = f32[] constant(0)  flat = f32[12] reshape(p0)
        t = f32[4,3] transpose(p0), dimensions={1,0}
        a = reduce(flat, zero), dimensions={0}, to_apply=add
        b = reduce(t, zero), dimensions={0,1}, to_apply=add
        c = reduce(p0, zero), dimensions={0,1}, to_apply=add  ab = add(a, b)  r = add(ab, c)"""
    assert len(output_to_input(fusion(["f32[3,4]"], body))[0]) == 1


def test_chained_diamonds_compose_a_linear_number_of_maps(monkeypatch):
    steps = (f"t{k} = transpose(p{k}), dimensions={{1,0}}  p{k + 1} = add(p{k}, t{k})\n" for k in range(1200))
    root, added, add = fusion(["f32[5,5]"], "".join(steps)), [], walk.MapSet.add
    monkeypatch.setattr(walk.MapSet, "add", lambda maps, given: added.append(add(maps, given)))
    both = [["(d0, d1) -> (d0, d1)", "(d0, d1) -> (d1, d0)"]]
    assert heads(output_to_input(root)) == heads(input_to_output(root)) == both
    assert len(added) < 5 * 1200


def test_too_many_different_maps_are_refused(monkeypatch):
    monkeypatch.setattr(walk, "MAX_MAPS", 16)
    steps = (
        f"a{k} = slice(p{k}), slice={{[0:{128 >> k}]}}\n"
        f"b{k} = slice(p{k}), slice={{[{128 >> k}:{256 >> k}]}}  p{k + 1} = add(a{k}, b{k})\n"
        for k in range(6)
    )
    with pytest.raises(LimitError, match="more than 16 different maps"):
        output_to_input(fusion(["f32[256]"], "".join(steps)))


def test_operands_read_together_share_their_range_variables():
    root = root_of(
        program(["f32[2,3,4]", "f32[4,3]"], "dot", "lhs_contracting_dims={2,1}, rhs_contracting_dims={0,1}")
    )
    assert heads([[operand_map(root, 0)], [operand_map(root, 1)]]) == [
        ["(d0)[s0, s1] -> (d0, s1, s0)"],
        ["(d0)[s0, s1] -> (s0, s1)"],
    ]


def test_bad_questions_name_the_instruction():
    root = root_of(ADD)
    with pytest.raises(ArgumentError, match="in r: there is no output 1"):
        output_to_input(root, output=1)
    with pytest.raises(ArgumentError, match="in r: there is no operand -1"):
        input_to_output(root, operand=-1)
    with pytest.raises(UnsupportedError, match="in c: custom-call has no indexing map"):
        output_to_input(fusion(["f32[2]"], 'c = f32[2] custom-call(p0), custom_call_target="f"'))


def test_a_bitcast_of_a_tiled_layout_is_refused():
    root = root_of(program(["f32[16,256]{1,0:T(8,128)}"], "bitcast", result="f32[4096]"))
    for query in (output_to_input, input_to_output):
        with pytest.raises(UnsupportedError, match="tiled layout"):
            query(root)
