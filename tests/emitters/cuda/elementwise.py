"""Every element-wise op and conversion on every type, as kernels, with inputs full of corner cases."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from inbounds.analysis.hlo.build import make
from inbounds.analysis.hlo.evaluator import evaluate
from inbounds.analysis.hlo.module import Computation
from inbounds.analysis.hlo.opcodes import SIGNATURES
from inbounds.analysis.hlo.types import ArrayShape, ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters.cuda.operations import is_narrow_float
from tests import plans

TYPES = [element for element in ElementType if element.runnable]
COUNT = 1 << 13
THREADS = 256
PRED = ElementType.PRED
SPECIAL = [
    0.0,
    1.0,
    0.5,
    1.5,
    2.0,
    2.5,
    3.0,
    1e-5,
    1e-20,
    1e-38,
    1e-42,
    1e-310,
    20.0,
    88.5,
    100.0,
    709.9,
    1e20,
    1e308,
]
EDGES = [2.0**k for k in (1, 2, 3, 4, 7, 8, 15, 16, 31, 32, 63, 64)] + [448, 464, 57344, 61440, 65504, 65520]


@dataclass(frozen=True)
class Case:
    opcode: str
    element: ElementType
    result: ElementType | None = None
    attributes: dict = field(default_factory=dict)

    @property
    def operands(self):
        """Each operand's type, and which of that type's inputs it is."""
        arity = SIGNATURES[self.opcode].arity if self.opcode in SIGNATURES else 1
        return [(PRED if (self.opcode, k) == ("select", 0) else self.element, k) for k in range(arity)]

    def computation(self):
        operands = [
            make("parameter", (), name=f"p{k}", shape=ArrayShape(element, (COUNT,)), number=k)
            for element, k in self.operands
        ]
        shape = self.result and ArrayShape(self.result, (COUNT,))
        return Computation.from_root(
            "case", make(self.opcode, operands, shape=shape, **self.attributes), operands
        )

    def expected(self, inputs):
        return evaluate(self.computation(), [inputs[operand] for operand in self.operands])


def operations():
    variants = {
        "convert": [],
        "compare": [{"direction": d} for d in ("EQ", "NE", "LT", "LE", "GT", "GE")],
        "reduce-precision": [
            {"exponent_bits": e, "mantissa_bits": m} for e, m in ((5, 10), (8, 7), (1, 0), (11, 52), (4, 30))
        ],
    }
    for (opcode, signature), element in itertools.product(SIGNATURES.items(), TYPES):
        if element.kind in signature.kinds and (opcode == "select" or not is_narrow_float(element)):
            yield from (Case(opcode, element, None, each) for each in variants.get(opcode, [{}]))
    for element, direction in itertools.product((ElementType.F32, ElementType.F64), ("EQ", "LT", "GE")):
        yield Case("compare", element, None, {"direction": direction, "total_order": True})


def conversions():
    for source, target in itertools.permutations(TYPES, 2):
        yield Case("convert", source, target)
        if source.bits == target.bits and not {source.kind, target.kind} & {PRED.kind, ElementType.C64.kind}:
            yield Case("bitcast-convert", source, target)


def inputs_of(element, rng):
    """Three arrays. The first two meet in every pair of corner cases, and the first has ties of rounding."""
    if element is PRED:
        return list(rng.integers(0, 2, (3, COUNT)).astype(bool))
    if element.is_complex:
        pairs = [np.stack(inputs_of(element.component, rng)[:2], axis=1) for _ in range(3)]
        first, second, third = (pair.view(element.dtype)[:, 0] for pair in pairs)
        second[: COUNT // 2] = rng.permutation(second[: COUNT // 2])
        second[-500:] = first[-500:].real  # equal real parts
        return [first, second, third]
    # In a type narrower than a byte, this sets the unused bits too.
    values = rng.integers(0, 256, (3, COUNT * element.bytes), np.uint8).view(element.dtype)
    if element.bits < 8 or is_narrow_float(element):
        return list(values)
    half = COUNT // 2
    if element.is_integer:
        corners = wrapped([*range(-3, 4), *element.limits, element.bits, element.bits - 1], element)
        ties = [
            (1 << digits) + odd << k
            for digits in (3, 4, 8, 11)
            for odd in (1, 3)
            for k in range(element.bits)
        ]
        near = wrapped(
            [sign * tie + step for tie in ties for step in (-1, 0, 1) for sign in (1, -1)], element
        )
        values[:, half:] >>= rng.integers(0, element.bits, (3, half)).astype(element.dtype)
    else:
        with np.errstate(all="ignore"):
            corners = np.outer([*SPECIAL, np.inf, np.nan], [1, -1]).ravel().astype(element.dtype)
        corners[-1] = -corners[-2]
        ties = np.ldexp(rng.integers(1, 4096, 380) >> rng.integers(0, 9, 380), rng.integers(-28, 6, 380))
        near = np.outer([*ties, *EDGES], [1, -1]).ravel().astype(element.dtype)
        near = np.concatenate([near, np.nextafter(near, 0), np.nextafter(near, 2 * near)])
        values[:, -3000:] = rng.normal(size=(3, 3000)) * 10 ** rng.uniform(-2, 1.5, (3, 3000))
    values[0, half - near.size : half] = near
    values[:2, : corners.size**2] = np.reshape(np.meshgrid(corners, corners), (2, -1))
    return list(values)


def wrapped(numbers, element):
    return np.array([number % 2**64 for number in numbers], np.uint64).astype(element.dtype)


def plan_for(cases, lanes=1):
    """One kernel for each type of operand. Gives the plan, and the keys of its inputs."""
    keys = list(dict.fromkeys(operand for case in cases for operand in case.operands))
    inputs = {key: plans.buffer(f"{key[0]}_in{key[1]}", key[0], COUNT) for key in keys}
    outputs, kernels = [], []
    for element, group in itertools.groupby(enumerate(cases), key=lambda pair: pair[1].element):
        offset, values = ir.IndexVariable("offset", plans.U32), {}
        statements = [ir.LetIndex(offset, plans.position(THREADS, lanes))]
        for number, case in group:
            for key in case.operands:
                if key not in values:
                    values[key] = ir.Value(f"x{len(values)}", key[0], lanes)
                    statements.append(ir.Load(values[key], plans.at(inputs[key], offset, lanes)))
            root = case.computation().root
            result = ir.Value(f"y{number}", root.array.element, lanes)
            outputs.append(plans.buffer(f"out{number}", result.type, COUNT))
            statements.append(
                ir.Compute(result, case.opcode, tuple(map(values.get, case.operands)), root.attributes)
            )
            statements.append(ir.Store(plans.at(outputs[-1], offset, lanes), result))
        kernels.append(plans.kernel(statements, COUNT // THREADS // lanes, THREADS, f"on_{element}"))
    return plans.plan_of(kernels, list(inputs.values()), outputs), keys


def by_type(cases):
    return sorted(cases, key=lambda case: TYPES.index(case.element))


def vector_cases():
    """What takes another path on vectors: narrow lanes share registers, narrow floats convert in pairs."""
    sources = ("pred", "s4", "u8", "f8e4m3fn", "f16", "bf16", "s32", "f32")
    cases = [
        c for c in conversions() if c.element.value in sources and c.result.value in (*sources, "f8e5m2")
    ]
    cases += [
        c for c in operations() if c.element.value in sources and c.opcode in ("select", "maximum", "not")
    ]
    return by_type(cases)
