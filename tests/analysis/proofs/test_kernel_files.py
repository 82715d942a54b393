"""Kernel files: the examples, the mistakes that they can be given, and bad input."""

from pathlib import Path

import pytest

import inbounds

KERNELS = Path(__file__).parents[3] / "examples" / "kernels"
REDUCTION = """format = 1
sizes.n = { max = 1000 }
launch = { blocks = 4, threads = 64 }
buffers.x = { shape = [4, "n", 64] }
buffers.tile = { shape = 64, shared = true }
steps = [{ for = "k", stop = "n", steps = [
  { read = "x", index = "block_x, k, thread_x" },
  { write = "tile", index = "thread_x" },
  { barrier = "block" },
  { read = "tile", index = "63 - thread_x" },
  { barrier = "block" }, # last
] }]"""
PAGED_WRITE = """format = 1
sizes = { n = { max = 1000 }, pages = { max = 1000 } }
launch = { blocks = "n", threads = 16 }
buffers = { table = { shape = "n" }, cache = { shape = "pages * 16" } }
steps = [
  { read = "table", index = "block_x", as = "page", range = [0, "pages - 1"], distinct = true },
  { write = "cache", index = "page * 16 + thread_x" },
]"""


def example(name):
    return (KERNELS / f"{name}.toml").read_text(encoding="utf-8")


def failures(text):
    return {
        (claim.kind, str(claim.verdict)) for claim in inbounds.prove(text).claims if claim.verdict != "proved"
    }


@pytest.mark.parametrize(
    "text",
    [*map(example, ["vector_add", "transpose", "paged_cache", "overflow_fixed"]), REDUCTION, PAGED_WRITE],
    ids=range(6),
)
def test_right_kernels_are_proved_however_they_are_saved(text):
    assert inbounds.prove(text) and inbounds.prove(
        "\ufeff" + text.replace("\n  ", "\n\t").replace("\n", "\r\n")
    )


@pytest.mark.parametrize(
    ("text", "right", "wrong", "kind"),
    [
        (example("vector_add"), '"i < n"', '"i <= n"', "bounds"),
        (example("vector_add"), '"i < n"', '"0 < i < n"', "coverage"),
        (example("vector_add"), "2147483647", "2147483649", "overflow"),
        (example("transpose"), '{ barrier = "block" },', "", "races"),
        (example("transpose"), "rows = { max = 1000000", "rows = { max = 3000000", "launch"),
        (example("paged_cache"), ', range = [0, "pages - 1"]', "", "bounds"),
        (example("paged_cache"), ', type = "s64"', "", "overflow"),
        (example("overflow_fixed"), ', type = "s64"', "", "overflow"),
        (REDUCTION, '{ barrier = "block" }, # last', "", "races"),
        (REDUCTION, ", shared = true", "", "races"),
        (PAGED_WRITE, ", distinct = true", "", "races"),
        (PAGED_WRITE, '+ thread_x"', '+ thread_x / 2"', "races"),
    ],
    ids=range(12),
)
def test_a_mistake_is_refuted(text, right, wrong, kind):
    assert right in text and failures(text.replace(right, wrong)) == {(kind, "refuted")}


def test_atomics_do_not_race_with_each_other():
    assert inbounds.prove(PAGED_WRITE.replace(", distinct = true", "").replace("write", "atomic"))


def test_a_number_must_fit_its_type():
    text = example("vector_add").replace('if = "i < n"', 'if = "-1 < i < n"')
    assert inbounds.prove(text) and failures('index_type = "u32"\n' + text) == {("overflow", "refuted")}


def test_a_loop_counter_can_overflow_on_its_last_step():
    text = REDUCTION.replace('stop = "n"', "stop = 2147483647, step = 1000").replace("x, k,", "x, 0,")
    assert failures(text) == {("overflow", "refuted")}


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("shared", "shard", "5:30: unknown key 'shard'.*did you mean 'shared'"),
        ('read = "x"', 'read = "y"', "7:12: unknown .*'y'"),
        ("63 - thread_x", "63 - thread", "10:34: unknown name 'thread'"),
        ("block_x, k,", "k,", "7:25: x has rank 3"),
        ('stop = "n"', 'stop = "thread_x"', "6:18: .*unequally often"),
        ("format = 1", "format = 2", "reads format 1"),
        ("threads = 64", "threads = ", "3:.*not TOML"),
    ],
)
def test_bad_input_names_its_place(right, wrong, message):
    with pytest.raises(inbounds.InboundsError, match=message):
        inbounds.prove(REDUCTION.replace(right, wrong))


@pytest.mark.parametrize(("step", "verdict"), [("g * 64", "proved"), ("g * 65", "refuted")])
def test_a_grid_stride_loop_fills_any_size_from_any_grid(step, verdict):
    text = f"""format = 1
    sizes = {{ n = {{}}, g = {{}} }}
    launch = {{ blocks = "g", threads = 64 }}
    buffers.out = {{ shape = "n", filled = true }}
    steps = [{{ for = "i", start = "block_x * 64 + thread_x", stop = "n", step = "{step}", steps = [
      {{ write = "out", index = "i" }},
    ] }}]"""
    assert inbounds.prove(text, check=["bounds", "races", "coverage"]).verdict == verdict


def file(
    *steps, sizes="n = { max = 1000 }", launch="blocks = 1, threads = 32", buffers='x = { shape = "n" }'
):
    tables = "\n".join(
        f"{key} = {{ {text} }}"
        for key, text in {"sizes": sizes, "launch": launch, "buffers": buffers}.items()
    )
    return f"format = 1\n{tables}\nsteps = [{', '.join(f'{{ {step} }}' for step in steps)}]"


def test_a_size_is_reported_with_its_own_least_value():
    report = inbounds.prove(file('read = "x", index = 255', sizes="n = { min = 256 }"))
    assert report and report.sizes == {"n": ">= 256"}


def test_a_size_may_start_at_0():
    text = file('read = "x", index = 0', sizes="n = { min = 0, max = 9 }")
    assert [claim.witness["n"] for claim in inbounds.prove(text).claims if claim.witness] == [0]
    assert inbounds.prove(text.replace("index = 0", 'index = 0, guard = "n > 0"'))


@pytest.mark.parametrize(("index", "count"), [("(thread_x - 1) mod n", 1), ("(thread_x + 1) mod n", 0)])
def test_a_negative_operand_gets_a_note(index, count):
    report = inbounds.prove(file(f'read = "x", index = "{index}"'))
    assert report and sum("negative operand" in note for note in report.notes) == count


def test_only_an_access_that_never_happens_gets_a_note():
    report = inbounds.prove(
        file('read = "x", index = 0', 'read = "x", index = -1, guard = "n > 1000 + thread_x"')
    )
    assert report and sum("is empty" in note for note in report.notes) == 1


@pytest.mark.parametrize(("element", "found"), [("", set()), (', type = "f32"', {("launch", "refuted")})])
def test_a_shared_buffers_type_counts_toward_the_launch(element, found):
    buffers = f"x = {{ shape = 100000, shared = true{element} }}"
    assert failures(file('read = "x", index = 0', buffers=buffers)) == found


@pytest.mark.parametrize(("promise", "found"), [(", sorted = true", set()), ("", {("races", "refuted")})])
def test_sorted_offsets_split_a_buffer(promise, found):
    text = file(
        f'read = "ends", index = "block_x", as = "first", range = [0, "n"]{promise}',
        'read = "ends", index = "block_x + 1", as = "last", range = [0, "n"]',
        'for = "i", start = "first + thread_x", stop = "last", step = 32, '
        'steps = [{ write = "x", index = "i" }]',
        launch="blocks = 8, threads = 32",
        buffers='x = { shape = "n" }, ends = { shape = 9 }',
    )
    assert failures(text) == found


def test_threads_agree_on_a_shared_cell_after_a_barrier():
    steps = [
        'write = "cell", index = 0, guard = "thread_x == 0"',
        'barrier = "block"',
        'read = "cell", index = 0, as = "a", range = [0, 8]',
        'read = "cell", index = 0, as = "b", range = [0, 8]',
        'write = "x", index = "a + thread_x"',
        'read = "x", index = "b + thread_x"',
    ]
    assert inbounds.prove(file(*steps, buffers="x = { shape = 40 }, cell = { shape = 1, shared = true }"))


def test_a_promise_is_listed_even_if_intervals_settle_all_that_rests_on_it():
    report = inbounds.prove(
        file('read = "x", index = 0, as = "p", range = [0, 5]', 'let = "i", value = "p * 1000"')
    )
    assert report and [c.assumptions for c in report.claims if c.kind == "overflow"] == [
        ("what x holds is in [0, 5]",)
    ]


def test_many_writes_make_one_claim_on_races():
    steps = [f'write = "x", index = "thread_x * 300 + {k}"' for k in range(300)]
    report = inbounds.prove(file(*steps, buffers="x = { shape = 9600, filled = true }"), timeout=60)
    assert report and [claim.kind for claim in report.claims].count("races") == 1


def test_the_fix_for_a_grid_limits_its_own_sizes():
    sizes, launch = "docs = {}, heads = {}, n = {}", 'blocks = [1, "docs * heads"], threads = 1'
    (claim,) = inbounds.prove(
        file('read = "x", index = 0', sizes=sizes, launch=launch), check="launch"
    ).claims
    assert claim.span.text == "docs * heads" and "docs * heads <= 65535" in claim.fixes[0].description


def test_digits_whose_divisors_are_products_fill_a_permuted_shape():
    """It takes `i / (w * h * c) == i / (w * h) / c`, which the lemmas on products do not find."""
    assert inbounds.prove(
        """format = 1
sizes = { n = { max = 64 }, h = { max = 64 }, w = { max = 64 }, c = { max = 64 } }
launch = { blocks = "(n * h * w * c) ceildiv 256", threads = 256 }
buffers.y = { shape = "n * h * w * c", filled = true }
steps = [
  { let = "i", value = "block_x * 256 + thread_x" },
  { if = "i < n * h * w * c", steps = [
    { let = "pixel", value = "i / w mod h * w + i mod w" },
    { write = "y", index = "(pixel * c + i / (w * h) mod c) * n + i / (w * h * c)" },
  ] },
]""",
        timeout=60,
    )
