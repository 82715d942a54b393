"""Each row of the table of C expressions against the NumPy evaluator."""

import ml_dtypes
import numpy as np
import pytest

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from tests import plans
from tests.emitters.cuda import elementwise
from tests.emitters.cuda.elementwise import TYPES

TARGETS = ["checked", pytest.param("cuda", marks=pytest.mark.gpu)]
EXACT = {
    *(
        "convert",
        "bitcast-convert",
        "copy",
        "select",
        "clamp",
        "maximum",
        "minimum",
        "negate",
        "add",
        "subtract",
    ),
    *(
        "real",
        "imag",
        "complex",
        "floor",
        "ceil",
        "round-nearest-afz",
        "round-nearest-even",
        "reduce-precision",
    ),
}
EXACT_ON_REALS = {"multiply", "divide", "remainder", "sqrt", "abs", "sign"}
# For these, nothing specifies what an infinity, a NaN or an overflow on the way gives.
ORDINARY_COMPLEX_ONLY = {
    *("multiply", "divide", "power", "atan2", "logistic", "rsqrt", "sign",
    "exponential-minus-one", "log-plus-one"),
}  # fmt: skip


def same_bits(have, want):
    """But for a NaN's sign and payload."""
    if have.dtype.kind == "c":
        return same_bits(have.real, want.real) & same_bits(have.imag, want.imag)
    if "float" not in have.dtype.name:
        return have == want
    have, want = have.astype(np.float64), want.astype(np.float64)
    return (have == want) & (np.signbit(have) == np.signbit(want)) | np.isnan(have) & np.isnan(want)


def close(have, want, ulps, least_size=0):
    info = np.finfo(want.dtype)
    size = np.fmax(*(np.where(np.isfinite(part), np.abs(part), 0) for part in (want.real, want.imag)))
    good = True
    for a, b in ((have.real, want.real), (have.imag, want.imag)):
        a, b = (
            np.where(np.isnan(want), np.abs(x), x) for x in (a, b)
        )  # C99 leaves the sign beside a NaN open
        allowed = ulps * info.eps * np.fmax(size, least_size) + info.tiny
        good &= (a == b) | np.isnan(a) & np.isnan(b) | (np.abs(a - b) <= allowed)
    return good


def agreement(case, operands, have, want):
    is_complex = case.element.is_complex
    if (
        case.opcode in EXACT
        or want.dtype.kind not in "fc"
        or (case.opcode in EXACT_ON_REALS and not is_complex)
    ):
        return same_bits(have, want)
    if not is_complex or case.opcode not in ORDINARY_COMPLEX_ONLY:
        return close(have, want, 8)
    ordinary = np.all([(np.abs(x) > 1e-3) & (np.abs(x) < 8) for x in operands], axis=0)
    is_ill_conditioned = case.opcode in ("power", "atan2", "logistic")
    return (close(have, want, 1000, 1) if is_ill_conditioned else close(have, want, 8)) | ~ordinary


def faults(cases, target, lanes=1):
    plan, keys = elementwise.plan_for(cases, lanes)
    rng = np.random.default_rng(0)
    arrays = {element: elementwise.inputs_of(element, rng) for element in TYPES}
    inputs = {(element, k): arrays[element][k] for element, k in keys}
    for case, have in zip(cases, plans.loaded(plan, target)(*inputs.values()), strict=True):
        operands, want = [inputs[key] for key in case.operands], case.expected(inputs)
        assert have.dtype == want.dtype
        with np.errstate(all="ignore"):
            bad = np.flatnonzero(~agreement(case, operands, have, want))
        if bad.size:
            examples = [(*(x[k].item() for x in operands), have[k].item(), want[k].item()) for k in bad[:3]]
            yield f"{case}: {bad.size} differ, as (operands, have, want): {examples}"


@pytest.mark.parametrize("target", TARGETS)
def test_every_op_on_every_type(target):
    assert not "\n".join(faults(elementwise.by_type(elementwise.operations()), target))


@pytest.mark.parametrize("target", TARGETS)
def test_every_conversion(target):
    assert not "\n".join(faults(list(elementwise.conversions()), target))


@pytest.mark.parametrize("target", plans.TARGETS[::2])
def test_vectors_compute_what_scalars_do(target):
    assert not "\n".join(faults(elementwise.vector_cases(), target, lanes=4))


@pytest.mark.parametrize("target", plans.TARGETS[::2])
def test_every_16_bit_float_widens_and_narrows_back(target):
    count, first = 1 << 16, plans.position(256)
    inputs, outputs, statements = [], [], []
    for element in (ElementType.F16, ElementType.BF16):
        inputs.append(plans.buffer(f"{element}_in", element, count))
        value = ir.Value(f"{element}_x", element)
        statements.append(ir.Load(value, plans.at(inputs[-1], first)))
        for step in (ElementType.F32, element):
            previous, value = value, ir.Value(f"{element}_as_{step}", step)
            outputs.append(plans.buffer(f"{value.name}_out", step, count))
            statements += [
                ir.Compute(value, "convert", (previous,)),
                ir.Store(plans.at(outputs[-1], first), value),
            ]
    program = plans.loaded(plans.plan_of([plans.kernel(statements, 256, 256)], inputs, outputs), target)
    patterns = [np.arange(count, dtype=np.uint16).view(each.type.dtype) for each in inputs]
    with np.errstate(all="ignore"):
        for number, have in enumerate(program(*patterns)):
            assert same_bits(have, patterns[number // 2].astype(have.dtype)).all()


def constants_of(element):
    if element is ElementType.PRED:
        return [False, True]
    if element.is_integer:
        return [*element.limits, 0, 1, element.limits[0] + 1]
    info = ml_dtypes.finfo(element.dtype)
    values = [
        0.0,
        -0.0,
        0.1,
        -1.5,
        100000.0,
        7.038531e-26,
        info.max,
        -info.tiny,
        info.smallest_subnormal,
        -np.inf,
        np.nan,
    ]
    if element.is_complex:
        values = [complex(a, b) for a, b in zip(values, reversed(values), strict=True)]
    with np.errstate(all="ignore"):
        return [(complex if element.is_complex else float)(np.array(x).astype(element.dtype)) for x in values]


@pytest.mark.parametrize("target", plans.TARGETS[::2])
def test_constants_are_printed_exactly(target):
    outputs = [plans.buffer(f"{element}_out", element, len(constants_of(element))) for element in TYPES]
    stores = [
        ir.Store(plans.at(out, k), ir.Constant(out.type, value))
        for out in outputs
        for k, value in enumerate(constants_of(out.type))
    ]
    results = plans.loaded(plans.plan_of([plans.kernel(stores, threads=1)], [], outputs), target)()
    for element, have in zip(TYPES, results, strict=True):
        assert same_bits(have, np.array(constants_of(element), element.dtype)).all(), element


@pytest.mark.parametrize("target", plans.TARGETS[::2])
def test_only_an_fma_is_fused(target):
    f32 = ElementType.F32
    given, out = plans.buffer("given", f32, 1), plans.buffer("out", f32, 2)
    x, square, apart, fused = (ir.Value(name, f32) for name in ("x", "square", "apart", "fused"))
    statements = [
        ir.Load(x, plans.at(given, 0)),
        ir.Compute(square, "multiply", (x, x)),
        ir.Compute(apart, "subtract", (square, ir.Constant(f32, 1.0))),
        ir.Compute(fused, "fma", (x, x, ir.Constant(f32, -1.0))),
        ir.Store(plans.at(out, 0), apart),
        ir.Store(plans.at(out, 1), fused),
    ]
    program = plans.loaded(plans.plan_of([plans.kernel(statements, threads=1)], [given], [out]), target)
    assert program(np.float32([1 + 2**-12]))[0].tolist() == [2**-11, 2**-11 + 2**-24]
