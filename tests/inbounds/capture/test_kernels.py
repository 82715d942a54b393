"""What Triton's operations mean. Each kernel is safe as it is, and has a fault when `slip` is 1."""

import pytest

import inbounds

torch = pytest.importorskip("torch", "2.11")
triton = pytest.importorskip("triton", "3.6")
tl = pytest.importorskip("triton.language")


def prove(kernel, slip, dtype="f32", programs=1, **options):
    def wrapper(x, y):
        kernel[(programs,)](x, y, x.shape[0], slip)

    tensors = inbounds.example(f"{dtype}[n=100]"), inbounds.example("f32[n]")
    return inbounds.prove_call(wrapper, *tensors, assume="64 <= n < 2**20", timeout=600, **options)


def refuted(report):
    assert "unknown" not in [each.verdict for each in report.claims], report
    return {each.kind for each in report.claims if each.verdict == "refuted"}


@triton.jit
def early_return(x, y, n, slip: tl.constexpr):
    at = tl.program_id(0) * 50
    if at >= n + slip:
        return
    tl.store(y + at, 0.0)


@triton.jit
def last_or_first(n, at):
    if at > 0:
        return n - 1
    return at


@triton.jit
def returns_in_a_callee(x, y, n, slip: tl.constexpr):
    tl.store(y + last_or_first(n + slip, tl.program_id(0)), 0.0)


@triton.jit
def counter_plus_a_zero(x, y, n, slip: tl.constexpr):
    first = tl.program_id(1) * n
    for step in range(n + slip):
        tl.store(y + (first + step), 0.0)


@triton.jit
def backwards(x, y, n, slip: tl.constexpr):
    for at in range(n - 1, -1 - slip, -1):
        tl.store(y + at, 0.0)


@triton.jit
def carried_tile_in_two_roles(x, y, n, slip: tl.constexpr):
    at = tl.arange(0, 8)
    for _ in range(n // 16 + slip):
        tl.load(x + at[:, None] + at[None, :])
        at += 8


@triton.jit
def chosen_pointer(x, y, n, slip: tl.constexpr):
    pointer = x if tl.program_id(0) == 0 else y + slip
    tl.load(pointer + (n - 1))


@triton.jit
def reshaped(x, y, n, slip: tl.constexpr):
    even, odd = tl.split(tl.reshape(tl.arange(0, 64), (32, 2)))
    tl.load(x + tl.trans(tl.join(even + 1, odd + slip)))


@triton.jit
def reduced(x, y, n, slip: tl.constexpr):
    tl.load(x + tl.sum(tl.arange(0, 8)) + 35 + slip)
    tl.load(x + tl.argmax(tl.load(y + tl.arange(0, 64)), 0))


@triton.jit
def remainder_of_a_negative(x, y, n, slip: tl.constexpr):
    tl.load(x + (tl.program_id(0) - slip) % n)


@triton.jit
def unsigned_comparison(x, y, n, slip: tl.constexpr):
    at = tl.program_id(0) * 32 - 32
    tl.load(x + at, mask=at.to(tl.uint32) < tl.cast(n + slip, tl.uint32))


@triton.jit
def mask_from_floats(x, y, n, slip: tl.constexpr):
    tl.store(y + n - 1 + slip, 0.0, mask=tl.load(x) > 0)


@triton.jit
def descriptor(x, y, n, slip: tl.constexpr):
    window = tl.make_tensor_descriptor(x, [n // 16 + slip, 16], [16, 1], [16, 16])
    for row in range(0, n, 16):
        window.store([row, 0], window.load([row - 3, 8]))


@triton.jit
def block_pointer(x, y, n, slip: tl.constexpr):
    block = tl.make_block_ptr(x, (n + slip,), (1,), (0,), (32,), (0,))
    for _ in range(0, n, 16):
        tl.load(block, boundary_check=(0,))
        block = tl.advance(block, (32,))


@triton.jit
def atomics(x, y, n, slip: tl.constexpr):
    tl.atomic_add(y + n - 1, 1.0)
    tl.atomic_cas(y + n - 1 + slip, 0.0, 1.0)


@triton.jit
def logarithm_of_a_constant(x, y, n, slip: tl.constexpr):
    tl.load(x + tl.log2(float(64 << slip)).to(tl.int32) + 57)


KERNELS = [
    logarithm_of_a_constant,
    early_return,
    returns_in_a_callee,
    backwards,
    counter_plus_a_zero,
    carried_tile_in_two_roles,
    chosen_pointer,
    reshaped,
    reduced,
    remainder_of_a_negative,
    unsigned_comparison,
    mask_from_floats,
    descriptor,
    block_pointer,
    atomics,
]


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.__name__)
def test_bounds(kernel):
    try:
        safe = prove(kernel, 0, programs=4)
    except inbounds.ArgumentError as error:
        if "have been removed" in str(error):
            pytest.skip("this release of Triton has no block pointers")
        raise
    assert safe
    assert refuted(prove(kernel, 1, programs=4)) == {"bounds"}


@triton.jit
def reductions_that_differ(x, y, n, slip: tl.constexpr):
    if slip == 0:
        best = tl.argmax(tl.load(y + tl.reshape(tl.arange(0, 16), (4, 4))), 1)
        tl.load(x + (best[:, None] - best[None, :]))
    else:
        flags = (tl.load(y + tl.arange(0, 256) % 64) > 0).to(tl.int8)
        tl.load(x + tl.minimum(tl.sum(flags, dtype=tl.int8), 0))


@pytest.mark.parametrize("slip", [0, 1])
def test_a_reduction_is_not_taken_for_less_than_it_can_be(slip):
    assert not prove(reductions_that_differ, slip)


@triton.jit
def gather(x, y, n, slip: tl.constexpr):
    at = tl.arange(0, 64)
    tl.load(y + tl.load(x + at))


def test_a_loaded_index_needs_a_promise():
    fault = prove(gather, 0, "i64").shown[0]
    assert [each.description for each in fault.fixes] == ["promise that `x` lies in [0, n - 1]"]
    assert prove(gather, 0, "i64", values={"x": "[0, n - 1]"})
    assert refuted(prove(gather, 0, "i64", values={"x": "[0, n]"})) == {"bounds"}


@triton.jit
def masked_wrap(x, y, n, slip: tl.constexpr):
    at = tl.arange(0, 4)
    tl.load(x + at * 2**30 // 2**30, mask=at < 2 + slip)


def test_a_wrap_is_a_fault_only_in_a_lane_that_is_not_masked():
    assert prove(masked_wrap, 0)
    assert refuted(prove(masked_wrap, 1)) == {"overflow"}


@triton.jit
def shift_in_place(x, y, n, slip: tl.constexpr):
    at = tl.arange(0, 32)
    values = tl.load(y + at + 1)
    if slip == 0:
        tl.debug_barrier()
    if slip == 2:
        values = values / tl.sum(values)
    tl.store(y + at, values)


def test_a_barrier_or_a_dependence_across_lanes_orders_a_programs_accesses():
    assert prove(shift_in_place, 0, check="races") and prove(shift_in_place, 2, check="races")
    assert refuted(prove(shift_in_place, 1, check="races")) == {"races"}
    assert refuted(prove(shift_in_place, 0, programs=2, check="races")) == {"races"}


@triton.jit
def assembly(x, y, n, slip: tl.constexpr):
    if slip == 0:
        tl.inline_asm_elementwise("ld.global.f32 $0, [$1];", "=f,l", [x + n], tl.float32, False, 1)
    else:
        tl.load(x.to(tl.int64).to(tl.pointer_type(tl.float32)))


@pytest.mark.parametrize(("slip", "words"), [(0, "tt.elementwise_inline_asm"), (1, "made from an integer")])
def test_what_is_not_modelled_is_unknown_by_name(slip, words):
    report = prove(assembly, slip)
    assert report.verdict == "unknown" and words in repr(report)
