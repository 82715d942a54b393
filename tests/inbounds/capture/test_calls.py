"""Wrappers: their paths, their sizes, and the ways in which they reach a kernel."""

import math
import threading
from functools import partial

import pytest

import inbounds
from inbounds import ArgumentError

torch = pytest.importorskip("torch", "2.11")
triton = pytest.importorskip("triton", "3.6")
tl = pytest.importorskip("triton.language")
example = inbounds.example


@triton.jit
def touch(x, at):
    tl.load(x + at)


def poke(x, at):
    touch[(1,)](x, at)


def prove(wrapper, *arguments, assume="n >= 1", **options):
    arguments = arguments or [example("f32[n=100]")]
    return inbounds.prove_call(wrapper, *arguments, assume=assume, timeout=600, **options)


def failing_size(report):
    assert report.verdict == "refuted", report
    return next(each.witness["n"] for each in report.shown if each.verdict == "refuted")


@pytest.mark.parametrize(
    ("is_faulty", "size"),
    [
        (lambda n: n == 1, 1),
        (lambda n: n > 2**31, 2**31 + 1),
        (lambda n: triton.next_power_of_2(n) == 1024, 513),
        (lambda n: divmod(n, 7) == (3, 2), 23),
        (lambda n: isinstance(n, int) and n == 9, 9),
        (lambda n: int(n) == 77, 77),
        (lambda n: math.ceil(n / 8) == 3, 17),
        (lambda n: n.bit_length() == 10, 512),
        (lambda n: n > 50 and 100 // (n - 60) == 50, 62),
    ],
)
def test_a_fault_on_another_path_is_found(is_faulty, size):
    assert failing_size(prove(lambda x: poke(x, -1 if is_faulty(len(x)) else 0))) == size


def test_sizes_0_and_1_are_covered():
    assert failing_size(prove(lambda x: poke(x, 0), assume=())) == 0
    assert failing_size(prove(lambda x: poke(x, 1))) == 1
    assert failing_size(prove(lambda x: poke(x, x.squeeze().dim() - 1))) == 1
    assert prove(lambda x: poke(x, 1), assume="n >= 2")


def test_a_launch_counts_though_the_wrapper_raises_after_it():
    def wrapper(x, is_checked_first):
        assert not is_checked_first or len(x) > 5
        poke(x, 5)
        assert len(x) > 5

    assert prove(wrapper, example("f32[n=100]"), True)
    assert failing_size(prove(wrapper, example("f32[n=100]"), False)) == 1


def test_both_arms_of_a_branch_on_data_are_taken():
    assert not prove(lambda x: poke(x, 0 if x.sum() > 0 else -1))
    assert not prove(lambda x: poke(x, 0 if x.sum().item() > 0 else -1))
    assert not prove(lambda x: poke(x[x > 0], 0))


@triton.jit
def last_by_way_of(x, n, scale, narrows: tl.constexpr):
    if narrows:
        n = tl.cast(n, tl.int32)
    tl.load(x + n * scale // scale - 1)


def test_an_argument_has_64_bits_once_it_needs_them():
    def wrapper(x, narrows):
        last_by_way_of[(1,)](x, len(x), 2, narrows)

    large = example("f32[n=3000000000]")
    assert prove(wrapper, large, False, assume="n >= 2**31")
    assert failing_size(prove(wrapper, large, True, assume="n >= 2**31")) == 2**31
    assert failing_size(prove(wrapper, large, False)) == 2**30


@triton.jit
def of_constexpr(x, N: tl.constexpr, unrolls: tl.constexpr):
    if unrolls:
        for at in tl.static_range(N):
            tl.load(x + at)
    tl.load(x + N * 4 // 4 - 10)


def test_a_constexpr_stays_symbolic_if_the_kernel_allows():
    assert failing_size(prove(lambda x: of_constexpr[(1,)](x, len(x), False))) == 1
    assert prove(lambda x: of_constexpr[(1,)](x, len(x), False), assume="n >= 10")
    pinned = prove(lambda x: of_constexpr[(1,)](x, len(x), True), example("f32[n=12]"))
    assert pinned and any(each.startswith("n == 12") for each in pinned.assumptions)


def test_a_size_that_the_wrapper_needs_as_a_number_is_listed():
    report = prove(lambda x: [poke(x, at) for at in range(len(x))], example("f32[n=3]"))
    assert report and any(each.startswith("n == 3") for each in report.assumptions)


def test_a_size_in_a_text_is_fixed_unless_the_text_is_raised():
    def complaining(x):
        if len(x) < 5:
            raise ValueError(f"{len(x)} is too few")
        poke(x, 9)

    keyed = prove(lambda x: poke(x, {"100": 0}.get(f"{x.shape[0]}", -1)))
    assert keyed and any(each.startswith("n == 100") for each in keyed.assumptions)
    assert failing_size(prove(complaining)) == 5


def test_a_wrapper_that_cannot_take_symbols_is_not_proved():
    report = prove(lambda x: poke(x, 0 if type(x.shape[0]) is int else x.shape[0] - 1))
    assert [each.kind for each in report.claims if each.verdict != "proved"] == ["paths"]


@triton.autotune([triton.Config({"STEP": step}) for step in (1, 2, 3)], key=[])
@triton.heuristics({"LAST": lambda arguments: arguments["STEP"] * 2})
@triton.jit
def tuned(x, STEP: tl.constexpr, LAST: tl.constexpr):
    tl.load(x + LAST)


def test_every_configuration_is_proved():
    assert prove(lambda x: tuned[(1,)](x), assume="n >= 7")
    assert failing_size(prove(lambda x: tuned[(1,)](x), assume="n >= 6")) == 6


class FaultyBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        poke(x, 0)
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        poke(gradient, 1)
        return gradient


def test_the_backward_pass_is_proved_on_request():
    assert prove(FaultyBackward.apply)
    assert failing_size(prove(FaultyBackward.apply, backward=True)) == 1


@torch.library.custom_op("inbounds_test::custom", mutates_args=())
def custom(x: torch.Tensor) -> torch.Tensor:
    poke(x, 1)
    return torch.empty_like(x, device="cuda")


@torch.library.triton_op("inbounds_test::wrapped", mutates_args=())
def wrapped(x: torch.Tensor) -> torch.Tensor:
    torch.library.wrap_triton(touch)[(1,)](x, 1)
    return x.clone()


LIBRARY = torch.library.Library("inbounds_test", "FRAGMENT")
LIBRARY.define("registered(Tensor x) -> Tensor")
LIBRARY.impl("registered", lambda x: (poke(x, 1), x.clone())[1], "CUDA")
torch.library.register_fake("inbounds_test::registered", lambda x: x.clone(), lib=LIBRARY)


@pytest.mark.parametrize("op", [custom, wrapped, torch.ops.inbounds_test.registered])
def test_a_custom_ops_real_body_is_followed(op):
    assert failing_size(prove(lambda x: (poke(x, 0), op(x)))) == 1


def test_a_view_is_bounded_by_its_own_elements():
    assert prove(lambda x: poke(x[1:], len(x) - 2), assume="n >= 2")
    assert not prove(lambda x: poke(x[1:], len(x) - 1), assume="n >= 2")
    padded = torch.empty(20, 64)[:, :48]
    full = "x.numel() > 0"
    assert prove(lambda x: poke(x, (len(x) - 1) * x.stride(0) + x.shape[1] - 1), padded, assume=full)
    assert not prove(lambda x: poke(x, len(x) * x.stride(0) - 1), padded, assume=full)


@triton.jit
def indirect(x, ids, spoils: tl.constexpr):
    if spoils:
        tl.store(ids, -1)
    else:
        tl.load(x + tl.load(ids))


@pytest.mark.parametrize(
    "spoil", [None, lambda x, ids: ids.add_(1), lambda x, ids: indirect[(1,)](x, ids, True)]
)
def test_a_promise_holds_until_something_writes(spoil):
    def wrapper(x, ids):
        if spoil:
            spoil(x, ids)
        indirect[(1,)](x, ids.clone(), False)

    report = prove(wrapper, example("f32[n=9]"), example("i64[n]"), values={"ids": "[0, n - 1]"})
    assert report.verdict == ("refuted" if spoil else "proved")


def test_a_modules_weights_fix_the_sizes_that_they_have():
    class Layer(torch.nn.Linear):
        def forward(self, x):
            poke(self.weight, x.shape[1] - 1)

    assert prove(Layer(48, 1), torch.empty(20, 48), assume=())


@triton.jit
def broken(x):
    tl.load(x + tl.arange(0, 3))


@pytest.mark.parametrize(
    ("wrapper", "words"),
    [
        (lambda x: x.view(7, -1), r"test_calls.py:\d+.* raises on the example: RuntimeError"),
        (lambda x: x + 1, "launches no Triton kernel"),
        (lambda x: broken[(1,)](x), r"(?s)test_calls.py:\d+.* broken does not compile.*tl.arange\(0, 3\)"),
        (touch, "expected a Python function"),
    ],
)
def test_a_bad_wrapper_is_an_error(wrapper, words):
    with pytest.raises(ArgumentError, match=words):
        prove(wrapper)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"assume": "m > 1"}, "unknown size 'm'"),
        ({"assume": "n > 100"}, "does not meet"),
        ({"assume": "__import__('os')"}, "cannot read"),
        ({"values": {"y": "[0, 1]"}}, "promise for 'y'"),
        ({"values": {"x": "[0, 1]"}}, "about integers"),
        ({"check": "speed"}, "choose checks"),
    ],
)
def test_a_bad_option_is_an_error(options, words):
    with pytest.raises(inbounds.InboundsError, match=words):
        prove(lambda x: poke(x, 0), **options)


def test_running_out_of_time_or_paths_is_unknown(monkeypatch):
    assert inbounds.prove_call(lambda x: poke(x, 0), torch.empty(1), timeout=1e-6).verdict == "unknown"
    monkeypatch.setattr("inbounds.capture.paths.MAX_PATHS", 1)
    assert prove(lambda x: poke(x, 0 if len(x) > 5 else -1)).verdict == "unknown"


def test_torch_and_triton_are_left_as_they_were():
    owners = [torch.Tensor, torch.SymInt, torch.cuda, math, triton.JITFunction, triton.runtime.Autotuner]

    def state():
        return [dict(vars(each)) for each in (*owners, triton.runtime.driver, triton.next_power_of_2)]

    prove(lambda x: poke(x, 0))  # loads what is loaded on first use
    before, has_gpu = state(), torch.cuda.is_available()
    with inbounds.fake_gpu():
        assert torch.cuda.get_device_capability() == (9, 0) and torch.ones(2, device="cuda").is_cuda
        assert triton.runtime.driver.active.get_current_target().arch == 90
        with pytest.raises(ArgumentError):
            prove(lambda x: len(x) / 0)
    assert state() == before and "len" not in globals()
    assert torch.cuda.is_available() == has_gpu and not torch.ones(2).is_cuda


@triton.jit
def fill(out):
    tl.store(out + tl.program_id(0), 7)


@pytest.mark.parametrize("fault", [None, "an early return", "an empty grid", "shared work"])
def test_coverage_is_about_every_path(fault):
    def wrapper(x):
        out, n = torch.empty_like(x), len(x)
        if fault == "shared work":
            out[0] = 1
        if fault != "an early return" or n != 3:
            fill[(0 if fault == "an empty grid" and n == 3 else n - (fault == "shared work"),)](out)
        return out

    report = prove(wrapper, assume="1 <= n < 2**31", check="coverage")
    assert report.verdict == {None: "proved", "shared work": "unknown"}.get(fault, "refuted")


def test_a_count_that_a_kernel_wrote_is_not_taken_for_zero():
    def wrapper(x):
        count = torch.zeros(1, dtype=torch.int32, device=x.device)
        fill[(1,)](count)
        poke(x, count.long().item())

    assert not prove(wrapper)


@triton.jit
def cube(x, n, A: tl.constexpr, B: tl.constexpr, C: tl.constexpr):
    at = tl.sum(tl.arange(0, A) * 0.0) + tl.sum(tl.arange(0, B) * 0.0) + tl.sum(tl.arange(0, C) * 0.0)
    tl.store(x + n, at)


def test_a_launch_with_too_many_variants_still_shows_its_fault():
    def wrapper(x):
        cube[(1,)](x, x.numel(), *map(triton.next_power_of_2, x.shape))

    report = prove(wrapper, example("f32[n=100, m=20, k=30]"), assume="n >= 1 and m >= 1 and k >= 1")
    assert report.verdict == "refuted"
    assert any(each.kind == "paths" and "more than 96 ways" in each.reason for each in report.claims)


def test_a_tuning_key_may_name_no_argument():
    with inbounds.fake_gpu():
        tuned = triton.autotune([triton.Config({})], key=["at", "gone"])(touch)
    assert failing_size(prove(lambda x: tuned[(1,)](x, 1))) == 1


@triton.jit
def unrolled(x, n, PADDED: tl.constexpr):
    for start in tl.static_range(0, PADDED, 64):
        tl.store(x + start, 0.0, start < n)


def test_a_kernel_that_unrolls_without_end_is_unknown(monkeypatch):
    monkeypatch.setattr("inbounds.capture.compiling.MAX_EXPRESSIONS", 300)
    report = prove(lambda x: unrolled[(1,)](x, len(x), triton.next_power_of_2(len(x))))
    (unknown,) = [each for each in report.claims if each.verdict != "proved"]
    assert unknown.kind == "paths" and "more than 300 expressions" in unknown.reason


def test_a_size_that_became_zero_is_rounded():
    def wrapper(x):
        flat = x.view(-1) if len(x) == 0 else x
        poke(x, 5 if len(x) == 0 and min(triton.next_power_of_2(len(flat)), 16) == 0 else 0)

    report = prove(wrapper, assume=())
    assert failing_size(report) == 0 and not any(each.kind == "paths" for each in report.claims)


def test_a_compiled_kernel_that_the_wrapper_keeps(monkeypatch):
    kept = []

    def wrapper(x):
        poke(x, 0)
        if not kept:
            kept.append(touch.warmup(x, 0, grid=(1,)))
        kept[0][(1, 1, 1)](x, len(x) if len(x) > 500 else 0)

    assert [failing_size(prove(wrapper)) for _ in range(2)] == [501, 501]
    launched = []
    monkeypatch.setattr(triton.JITFunction, "run", lambda _, *arguments, **__: launched.append(arguments))
    kept[0][(1, 1, 1)]("x", 3)
    assert launched == [("x", 3)]


def test_a_launch_of_the_first_call_alone_is_not_overlooked():
    calls = []

    def wrapper(x):
        if not calls:
            calls.append(poke(x, -1))
        poke(x, 0)

    report = prove(wrapper)
    assert report.verdict == "unknown" and "keeps state" in str(report)


@triton.jit
def pick(x, ids, n):
    at = tl.program_id(0) + tl.arange(0, 1)
    rows = tl.load(ids + at, at < n)
    tl.load(x + rows[:, None] + tl.arange(0, 8)[None, :] * 0, at[:, None] < n)


def test_the_contents_that_are_shown_are_those_that_fail():
    tensors = example("f32[n=100]"), example("i32[m=7]")
    report = prove(lambda x, ids: pick[(len(ids) + 1,)](x, ids, len(ids)), *tensors)
    (claim,) = [each for each in report.claims if each.kind == "bounds" and each.verdict == "refuted"]
    (value,) = [int(each.rpartition("= ")[2]) for each in claim.details if each.startswith("contents")]
    assert not 0 <= value < claim.witness["n"]


@pytest.mark.parametrize("reaches", [(0, 5), (5, 0)])
@pytest.mark.parametrize("asks_which_won", [False, True])
def test_what_an_autotuner_returns_may_be_any_of_its_configurations(reaches, asks_which_won):
    @triton.autotune([triton.Config({"REACH": reach}) for reach in reaches], key=[])
    @triton.jit
    def ahead(x, at, REACH: tl.constexpr):
        tl.load(x + at + REACH)

    def wrapper(x):
        compiled = ahead[(1,)](x, 0)
        reach = ahead.best_config.kwargs["REACH"] if asks_which_won else 0
        compiled[(1, 1, 1)](x, len(x) - 1 - reach, None)

    assert prove(wrapper, assume="n >= 6").verdict == ("proved" if asks_which_won else "refuted")


def test_a_compiled_kernel_that_another_thread_launches_has_the_constexprs_of_this_call():
    @triton.jit
    def halfway(x, HALF: tl.constexpr):
        tl.load(x + HALF)

    def wrapper(x):
        compiled = halfway.warmup(x, len(x) // 2 + 50, grid=(1,))
        thread = threading.Thread(target=compiled[(1, 1, 1)], args=(x, None))
        thread.start()
        thread.join()

    assert prove(wrapper, example("f32[n=200]"), assume="n >= 101")


@pytest.mark.parametrize(
    ("given", "cast", "sizes", "verdict"),
    [
        ("i64", torch.int32, "1 <= n <= 2147483648", "proved"),
        ("i64", torch.int32, "1 <= n <= 2147483649", "refuted"),
        ("i32", torch.int8, "1 <= n <= 128", "proved"),
        ("i32", torch.int8, "1 <= n <= 129", "refuted"),
        ("i16", torch.int64, "1 <= n", "proved"),
        ("u8", torch.int8, "1 <= n <= 200", "refuted"),
    ],
)
def test_a_promise_follows_a_cast_whose_type_holds_its_range(given, cast, sizes, verdict):
    report = prove(
        lambda x, ids: indirect[(1,)](x, ids.to(cast), False),
        example("f32[n=9]"),
        example(f"{given}[4]"),
        assume=[sizes, "ids.numel() > 0"],
        values={"ids": "[0, n - 1]"},
    )
    assert report.verdict == verdict, report


@pytest.mark.parametrize("padding", [lambda n: 16, lambda n: -n % 16])
def test_padding_keeps_a_size_symbolic(padding):
    def wrapper(x, last):
        poke(torch.nn.functional.pad(x, (0, padding(len(x)))), last(len(x)))

    assert prove(partial(wrapper, last=lambda n: (n - 1) // 16 * 16 + 15))
    assert failing_size(prove(partial(wrapper, last=lambda n: 40))) == 1


def test_a_wrapper_may_copy_a_packed_type():
    assert prove(lambda x: poke(x.view(torch.bits8).clone().view(torch.uint8), 0), example("u8[n=9]"))


@pytest.mark.parametrize(
    "op",
    [
        lambda x: torch.nn.functional.one_hot(x.long(), 5),
        lambda x: torch.nn.functional.pad(x, (1, 0)),
        lambda x: x.half(),
        lambda x: x.softmax(-1),
    ],
)
def test_a_result_has_the_layout_that_it_has_in_a_real_run(op):
    x = torch.zeros(30, 20).T
    is_contiguous = op(x).is_contiguous()

    def wrapper(x):
        poke(x, -1 if op(x).is_contiguous() == is_contiguous else 0)

    report = prove(wrapper, x, assume=["x.shape[0] >= 2", "x.shape[1] >= 2"])
    assert report.verdict == "refuted" and any("fake tensors" in each for each in report.assumptions)
