"""Short ways to write the programs that tests need."""

import numpy as np

import inbounds
from inbounds.emitters.planner import plan_module
from inbounds.emitters.scatter.choice import SCHEDULES
from inbounds.runtime.signature import flattened, shape_of

# Of the others, one needs windows of several rows, and one needs sorted indices.
SCHEDULES_OF_ROWS = [name for name in SCHEDULES if name not in ("tiles", "bisect")]


def entry(*lines, before=""):
    return "\n".join([before, "ENTRY main {", *lines, "}"])


def combiner(element, opcode, name="combine"):
    """`opcode` may be "set", which keeps the second operand."""
    root = "copy(b)" if opcode == "set" else f"{opcode}(a, b)"
    return (
        f"{name} {{ a = {element}[] parameter(0) b = {element}[] parameter(1) ROOT c = {element}[] {root} }}"
    )


def scatter(operand, indices, updates, opcode="add", windows="", inserted="0", indexed="0", more=""):
    """From three shapes. The indices' last axis holds an index's components, if there are several."""
    numbers = f"update_window_dims={{{windows}}}, inserted_window_dims={{{inserted}}}"
    numbers += f", scatter_dims_to_operand_dims={{{indexed}}}, index_vector_dim=1{more}"
    return entry(
        *(
            f"p{number} = {shape} parameter({number})"
            for number, shape in enumerate((operand, indices, updates))
        ),
        f"ROOT out = {operand} scatter(p0, p1, p2), {numbers}, to_apply=combine",
        before=combiner(operand.partition("[")[0], opcode),
    )


def planned(text, **options):
    return plan_module(inbounds.parse_hlo(text), **options)


def whole_inputs(text, seed=0, low=-3, high=4):
    """Small whole numbers, which every type holds and sums exactly."""
    rng, wanted = np.random.default_rng(seed), inbounds.compile(text, "reference")._signature.inputs
    return [rng.integers(low, high, shape_of(each, {})).astype(each.type.dtype) for each in wanted]


def assert_like_reference(run, text, inputs, tolerance=0.0):
    expected = inbounds.compile(text, "reference")(*inputs)
    for have, want in zip(flattened([run(*inputs)]), flattened([expected]), strict=True):
        assert (have.dtype, have.shape) == (want.dtype, want.shape)
        if want.dtype.kind in "iub":
            np.testing.assert_array_equal(have, want)
        else:
            with np.errstate(invalid="ignore"):
                np.testing.assert_allclose(
                    have.astype(float), want.astype(float), rtol=tolerance, atol=tolerance
                )
