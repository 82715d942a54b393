"""Contracts mean what they say, and damaged contracts and IR give a model or a clear error."""

import random
import re
from functools import cache
from pathlib import Path

import pytest

from inbounds import InboundsError
from inbounds.analysis.llvm.module import Module
from inbounds.analysis.proofs.frontends.contract.meaning import DEFAULT_MEMORY, Host
from inbounds.analysis.proofs.frontends.contract.signature import Argument, Element
from inbounds.analysis.proofs.frontends.contract.syntax import parse_contract
from inbounds.analysis.proofs.frontends.llvm.kernel import Job, translate
from inbounds.analysis.proofs.frontends.llvm.places import Places
from inbounds.analysis.proofs.kernels import prove_kernels
from inbounds.analysis.proofs.model.machine import S32, S64
from inbounds.analysis.proofs.model.terms import evaluate, variable
from inbounds.analysis.proofs.obligations.conjectures import KINDS
from inbounds.analysis.proofs.prover import Prover
from inbounds.clang.comments import contract_comments
from inbounds.clang.file import CudaFile, Request
from inbounds.indexing.errors import Source, Span
from tests.seeds import seeds

ARGUMENTS = [
    Argument("x", S64, is_integer=False, element=Element(4, S32, is_integer=True)),
    Argument("y", S64, is_integer=False, element=Element(4, S32)),
    Argument("a", S32, is_integer=False),
    *(Argument(name, S32) for name in ("n", "k", "sizes", "p.dims[0]")),
]
POINTERS = "x: in[n]; y = x"
FULL = """sizes rows, s; k = rows * n; sizes >= -1
<<<(cdiv(n, 256), rows), 256 if n > 9 else 1 << 5, 4 * min(n, 3)>>>  // a remark
x: in[rows, p.dims[0]] strides(s, 1) aligned(4) values(0, n - 1) sorted or null; y = x + 2
require pow2(n) && 1 <= rows < 2**31 && s in (1, 0x10) || !(n % 4) ? n / 3 : ~n"""


def host_of(text):
    return Host(parse_contract(Span(Source(text), 0, len(text))), ARGUMENTS, DEFAULT_MEMORY, {})


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("n + 2 * 3 - 1", 12), ("-n / 2", -3), ("-n % 4", -3), ("cdiv(n, 2) + cdiv(-n, 2) + cdiv(n, -2)", -2),
        ("2**3**2", 512), ("-n**2", -49), ("2**n", 128), ("1 << n >> 2", 32), ("n & 3 | 8 ^ 1", 11),
        ("~n", -8), ("3 < n <= 7", 1), ("9 > n > 7", 0), ("(9 > n) > 0", 1), ("n in (1, 7)", 1),
        ("pow2(n) + 2 * pow2(n + 1)", 2),
        ("1 if n < 3 else 2 if n < 9 else 3", 2), ("n > 3 ? 5 : 6", 5), ("max(1, n, 3) * min(n, 2)", 14),
        ("!n || n != 7 && 1", 0), ("0x10u + 1'000ll", 1016), ("(n +\n 1)", 8), ("n +\n 1", 8),
    ],
)  # fmt: skip
def test_an_expression_has_its_value_in_c(expression, value):
    host = host_of(f"<<<1, 1>>>; {POINTERS}; k = {expression}")
    assert evaluate(host.value("k"), {variable("n"): 7}) == value


def test_every_statement_is_bound():
    host = host_of(FULL)
    (buffer,) = host.buffers
    assert str(buffer.shape + buffer.strides) == "(rows, p.dims[0], s, 1)" and buffer.alignment == 4
    assert buffer.is_read_only and buffer.promise.is_sorted and host.targets["y"].offset.value == 8
    assert host.parameters["sizes"].low == -1 and set(host.defaults) == {"rows", "s", "n", "p.dims[0]"}
    assert [each.kind for each in host.requirements] == ["arguments"]


@pytest.mark.parametrize(
    ("text", "pointed", "words"),
    [
        ("require m > 1", "m", "sizes m"), ("require size > 1", "size", "did you mean sizes"),
        ("sizes n", "n", "is an argument"), ("k = n; n = k", "k", "itself"), ("k = 1; k = 2", "k", "twice"),
        ("require a > 0", "a", "no integer"), ("require x", "x", "a pointer"),
        ("n: in[1]", "n", "no pointer"),
        ("n <= 4", "<=", "require"), ("require f(n)", "f(n)", "no function"), ("k = 010", "010", "integer"),
        ("k = n / 0", "0", "zero"), ("k = n**k2", "k2", "no argument"), ("k = 9**200", "9**200", "bits"),
        ("<<<2, 2>>>", "<<<2, 2>>>", "one launch"), ("k = " + "(" * 99, "(", "nested"),
    ],
)  # fmt: skip
def test_an_error_points_at_its_place(text, pointed, words):
    with pytest.raises(InboundsError, match=words) as raised:
        host_of(f"<<<1, 1>>>; {POINTERS}; {text}")
    assert raised.value.span.text == pointed


def test_only_comments_that_start_with_the_mark_are_contracts():
    text = """const char* s = "// inbounds: no"; // see inbounds: the manual
    // inbounds::prove is no contract either
    // inbounds: <<<1,
    //   2>>>
    //
    // More prose; with {braces}.
    template <class T>
    __global__ void k() {}"""
    (comment,) = contract_comments(Source(text))
    assert comment.contract().launch.block.label == 2 and list(comment.lines) == [4, 5, 6, 7, 8]


def damaged(text, draw, changes):
    tokens = re.findall(r"[%@!#]?[\w.]+|\s+|.", text)
    words = [token for token in tokens if token.strip()]
    for _ in range(changes):
        place, other = (
            draw.randrange(len(tokens)),
            draw.choice([*words, "-1", "0", "9" * 30, "\n", "é", "\0"]),
        )
        alike = draw.choice([each for each in words if each[0] == tokens[place][:1]] or [other])
        tokens[place] = draw.choice(["", other, alike, alike, f"{tokens[place]} {other}"])
    return "".join(tokens)


def test_a_damaged_contract_is_bound_or_refused():
    bound = 0
    for seed in seeds(1500, 100_000):
        draw = random.Random(seed)
        try:
            bound += bool(host_of(damaged(FULL, draw, draw.randint(1, 3))))
        except InboundsError as error:
            assert error.span and str(error), seed
    assert bound > 50


@pytest.mark.clang
def test_damaged_ir_gives_a_report_or_an_error():
    """The damage is to a line that the kernel's translation reads."""
    file = CudaFile(Request(str(Path(__file__).with_name("features.cu"))))
    subjects, reports = file.subjects(), 0
    for seed in seeds(60, 6000):
        draw = random.Random(seed)
        symbol, contract = draw.choice(subjects)
        module = Module(Source(damaged_lines(reached(file, symbol, contract), draw)))
        try:
            if symbol in module.kernels:
                job = Job(module, symbol, "k", contract, Places(module, lambda _: file.source))
                reports += bool(prove_kernels([translate(job).kernel], KINDS, Prover(5), fixes=()).claims)
        except InboundsError as error:
            assert str(error), seed
    assert reports > 10


def damaged_lines(text, draw):
    lines = text.split("\n")
    for place in draw.sample(range(len(lines)), draw.randint(1, 2)):
        lines[place] = damaged(lines[place] + " ", draw, 1) if draw.random() < 0.8 else draw.choice(lines)
    return "\n".join(lines)


@cache
def reached(file, symbol, contract):
    """The parts of the module that translating one kernel parses."""
    module, text = Module(file.module.source), file.module.source.text
    translate(Job(module, symbol, "k", contract, Places(module, lambda _: file.source)))
    names = [
        *module._nodes,
        *(f"%{each}" for each in module._types),
        *(f"@{each}" for each in module._variables),
    ]
    lines = [
        text[text.rfind("\n", 0, module._starts[name]) + 1 : text.find("\n", module._starts[name])]
        for name in names
    ]
    bodies = [
        text[module._heads[name] : text.find("\n}", module._heads[name]) + 2] for name in module._functions
    ]
    annotations = re.findall(rf"^!\d+ = !\{{ptr @{symbol},.*", text, re.M)
    return "\n".join([*bodies, *lines, *annotations])
