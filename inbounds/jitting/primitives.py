"""JAX's primitives by what they mean to a fusion. They go by name, since each release adds some."""

from __future__ import annotations


def _names(*lines: str) -> frozenset[str]:
    return frozenset(name for line in lines for name in line.split())


# These change a value's type or its place in a mesh, and leave its bits.
FORWARDING = _names("pvary pcast name stop_gradient sharding_constraint reshard")
# On floats, two compilers may round these differently.
ARITHMETIC = _names(
    "add add_any sub mul div rem pow integer_pow square one_minus_square sqrt rsqrt cbrt",
    "exp exp2 expm1 log log2 log1p logistic tanh sin cos tan atan2 erf",
)
ELEMENTWISE = ARITHMETIC | _names(
    "abs neg sign max min floor ceil round is_finite real imag complex conj",
    "and or xor not shift_left shift_right_logical shift_right_arithmetic population_count clz",
    "eq ne lt le gt ge eq_to le_to lt_to select_n clamp",
    "convert_element_type bitcast_convert_type reduce_precision copy pvary name stop_gradient",
)
# XLA folds these into the product or convolution that reads them.
VIEWS = _names("broadcast_in_dim reshape squeeze transpose")
MOVEMENT = VIEWS | _names("iota rev slice pad concatenate stack split unstack tile dynamic_slice gather")
# Each element of the result comes from a few of the operands', so it can be computed where it is read.
PRODUCERS = ELEMENTWISE | MOVEMENT

SEARCHES = _names("argmax argmin")
REDUCTIONS = SEARCHES | _names("reduce_sum reduce_prod reduce_max reduce_min reduce_and reduce_or reduce_xor")
SCANS = _names("cumsum cumprod cummax cummin")
SCATTERS = _names("scatter scatter-add scatter-sub scatter-mul scatter-min scatter-max")
# XLA turns these into scatters.
WINDOW_SCATTERS = _names("select_and_scatter select_and_scatter_add")
UNORDERED = SCATTERS | WINDOW_SCATTERS
IN_PLACE = SCATTERS | {"dynamic_update_slice"}
WINDOWS = _names("reduce reduce_window reduce_window_sum reduce_window_max reduce_window_min")
DOT, CONVOLUTION = "dot_general", "conv_general_dilated"
ARRAY_FUNCTION = "inbounds"  # such as `inbounds.segment_sum`, which has kernels of its own
# The other ops across devices have a parameter `axis_name`.
COLLECTIVE_SUMS = _names("psum psum_invariant unreduced_psum pmax pmin")
LOOPS = _names("scan while")
# Their jaxprs are functions of single elements, and no part of the program's own graph.
WITH_COMBINERS = UNORDERED | WINDOWS
KNOWN = PRODUCERS | REDUCTIONS | SCANS | WITH_COMBINERS | IN_PLACE | {DOT, CONVOLUTION, ARRAY_FUNCTION}
