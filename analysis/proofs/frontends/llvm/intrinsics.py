"""Functions that have no body in the IR: LLVM's and NVVM's intrinsics, and NVIDIA's mathematical library."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from inbounds.analysis.llvm import ir, types
from inbounds.analysis.proofs.frontends.llvm import floats, integers, transfers, warps
from inbounds.analysis.proofs.frontends.llvm.draft import Draft
from inbounds.analysis.proofs.frontends.llvm.thread import NOTHING, Thread
from inbounds.analysis.proofs.frontends.llvm.values import (
    Aggregate,
    Local,
    Memory,
    NotModelled,
    Pointer,
    Value,
    Word,
    word,
)
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.statements import Assume, For, Group, Return
from inbounds.analysis.proofs.model.terms import (
    FALSE,
    ZERO,
    Term,
    any_of,
    as_condition,
    constant,
    maximum,
    minimum,
    select,
)


@dataclass(frozen=True)
class _Call:
    thread: Thread
    name: re.Match[str]
    instruction: ir.Instruction
    arguments: Sequence[Value]

    @property
    def draft(self) -> Draft:
        return self.thread.draft

    @property
    def bits(self) -> int:
        """Of the result, which must be a scalar."""
        if not isinstance(self.instruction.type, types.Scalar) or not self.instruction.type.bits:
            raise NotModelled(f"{self.name[0]}, with a result of an unexpected type")
        return self.instruction.type.bits

    def argument(self, place: int) -> Value:
        if place >= len(self.arguments):
            raise NotModelled(f"{self.name[0]}, with too few arguments")
        return self.arguments[place]

    def word(self, place: int) -> Word:
        return word(self.argument(place))

    def pointer(self, place: int) -> Pointer:
        return self.thread.pointers.as_pointer(self.argument(place))

    def alignment(self, place: int) -> int:
        return (self.instruction.alignments or {}).get(place + 1, 1)


def call(thread: Thread, name: str, instruction: ir.Instruction, arguments: Sequence[Value]) -> Value | None:
    """Gives the result, or None if the thread ends."""
    for pattern, rule in _RULES:
        if found := pattern.fullmatch(name):
            return rule(_Call(thread, found, instruction, arguments))
    attributes = thread.module.attributes(name)
    is_pure = name.startswith("llvm.") and "memory(none)" in attributes and "convergent" not in attributes
    if not (is_pure or name.startswith("__nv_")) or any(
        each.type == types.POINTER for each in instruction.operands[1:]
    ):
        raise NotModelled(f"a call of {name}, which has no body here")
    inputs = list(terms_of(arguments))
    return thread.draft.anything(instruction.type, f"the result of {name}", inputs or None)


def stop(thread: Thread, assumption: str) -> None:
    """A trap ends the launch, so nothing after it is a fault. `assumption` has a blank for the place."""
    span = thread.draft.locate()
    place = f"{span.source.name}:{span.line}" if span else "an unknown line"
    thread.draft.emit(Assume(FALSE, assumption.format(place), span=span))
    thread.draft.emit(Return(span=span))


def terms_of(values: Sequence[Value]) -> Iterator[Term]:
    for value in values:
        yield from terms_of(value.members) if isinstance(value, Aggregate) else [word(value).term]


# Threads


def _special_register(call: _Call) -> Value:
    name = call.name[1]
    return warps.special_register(call.draft, name) or call.draft.havoc(call.bits, f"the register %{name}")


def _block_barrier(call: _Call) -> Value:
    if call.arguments and call.word(0).term.value is None:
        raise NotModelled("a barrier whose number is no constant")
    warps.block_barrier(call.draft)
    return NOTHING


def _block_vote(call: _Call) -> Value:
    warps.block_barrier(call.draft)
    limits = (0, 1024 if "popc" in call.name[0] else 1)
    return call.draft.havoc(call.bits, "the result of a block's vote", group=Group.BLOCK, limits=limits)


def _warp_barrier(call: _Call) -> Value:
    warps.warp_barrier(call.draft, call.word(0), "__syncwarp()", orders_memory=True)
    return NOTHING


def _shuffle(call: _Call) -> Value:
    value, is_in_range = warps.shuffle(call.draft, call.name[1], *map(call.word, range(4)))
    return Aggregate((value, is_in_range)) if call.name[2] else value


def _vote(call: _Call) -> Value:
    what = call.name[1]
    group = warps.warp_barrier(call.draft, call.word(len(call.arguments) - 1 if what == "redux" else 0), what)
    if "ballot" in call.name[0] and (
        known := warps.ballot(call.draft, call.word(0), as_condition(call.word(1).term))
    ):
        return known
    if what == "match":
        return call.draft.anything(call.instruction.type, "the result of a match")
    return call.draft.havoc(call.bits, f"the result of a warp's {what}", group=group)


def _matrix_product(call: _Call) -> Value:
    warps.warp_barrier(call.draft, None, "matrix product")
    return call.draft.anything(call.instruction.type, floats.ARITHMETIC)


def _assume(call: _Call) -> Value:
    span = call.draft.locate()
    reason = (
        f"the assumption at {span.source.name}:{span.line} holds" if span else "CUDA's headers assume rightly"
    )
    call.draft.emit(Assume(as_condition(call.word(0).term), reason, span=span))
    return NOTHING


# Memory


def _bulk(call: _Call) -> Value:
    """memcpy, memmove and memset. One whose size is no constant goes byte by byte."""
    draft, memory, target, size = (
        call.draft,
        call.thread.memory,
        call.pointer(0),
        call.draft.unsigned(call.word(2)),
    )

    def move(start: Term, size: int, alignments: tuple[int, int]) -> None:
        if call.name[1] == "memset":
            memory.fill(target.moved(start), call.word(1), size, alignments[0])
        else:
            memory.copy(target.moved(start), call.pointer(1).moved(start), size, alignments)

    if size.value is None:
        counter = draft.variable("byte", 0, 2**64)
        with draft.into([]) as body:
            memory.forget([target])
            move(counter, 1, (1, 1))
        draft.emit(For(counter, ZERO, size, tuple(body), span=draft.locate()))
        memory.forget([target])
    elif size.value:
        move(ZERO, size.value, (call.alignment(0), call.alignment(1)))
    return NOTHING


def _cached_load(call: _Call) -> Value:
    return call.thread.memory.load(call.pointer(0), call.instruction.type, call.instruction.type.alignment)


def _atomic(call: _Call) -> Value:
    if ".cta" in call.name[0]:
        call.thread.require_device_scope(call.pointer(0))
    return call.thread.memory.update(call.pointer(0), call.instruction.type, call.instruction.type.alignment)


def _asynchronous_copy(call: _Call) -> Value:
    size = int(call.name[1])
    read = call.draft.unsigned(call.word(2)) if len(call.arguments) > 2 else constant(size)
    transfers.asynchronous_copy(call.thread.memory, call.pointer(0), call.pointer(1), size, read)
    return NOTHING


def _matrix_transfer(call: _Call) -> Value:
    m, n, k, direction, fragment, layout, bits = call.name.groups()
    rows, columns = map(int, {"a": (m, k), "b": (k, n)}.get(fragment, (m, n)))
    lines, length = (rows, columns) if layout == "row" else (columns, rows)
    element = int(bits) // 8
    stride = call.draft.unsigned(call.word(len(call.arguments) - 1)) * element
    move = transfers.load_matrix if direction == "load" else transfers.store_matrix
    move(call.thread.memory, call.pointer(0), lines, length * element, stride)
    return call.draft.anything(call.instruction.type, "a fragment of a matrix")


def _is_in_space(call: _Call) -> Value:
    pointer, whens = call.pointer(0), []
    for aim in pointer.aims:
        if isinstance(aim.region, Memory) and not (
            aim.region.buffer.is_read_only and aim.region.buffer.span is None
        ):
            space = aim.region.buffer.space.value
        elif isinstance(aim.region, Local) and aim.region.constants is None:
            space = "local"
        else:
            return call.draft.havoc(1, "the space that a pointer points into")
        whens.append(aim.when if space == call.name[1] else FALSE)
    return Word(any_of(*whens), 1)


def _results_through_pointers(call: _Call) -> Value:
    """sincos, modf, frexp and remquo. The last two write an int, and the others what they are given."""
    type = types.integer(32) if call.name[1] in ("frexp", "remquo") else call.instruction.operands[1].type
    are_pointers = [each.type == types.POINTER for each in call.instruction.operands[1:]]
    inputs = [call.word(place).term for place, is_pointer in enumerate(are_pointers) if not is_pointer]
    for place, is_pointer in enumerate(are_pointers):
        if is_pointer:
            result = call.draft.anything(type, floats.ARITHMETIC, inputs)
            call.thread.memory.store(call.pointer(place), result, type, type.alignment)
    return call.draft.anything(call.instruction.type, floats.ARITHMETIC, inputs)


# Numbers


def _integer_rule(compute: Callable[..., Term], count: int) -> Callable[[_Call], Value]:
    """`compute` takes the type and the operands, which are unsigned if the name's first group has a `u`."""

    def rule(call: _Call) -> Value:
        if not isinstance(call.instruction.type, types.Scalar):
            return call.draft.anything(
                call.instruction.type, f"the result of {call.name[0]}", list(terms_of(call.arguments))
            )
        type = IntType(call.bits, "u" not in (call.name[1] or ""))
        operands = [call.draft.number(call.word(place), type) for place in range(count)]
        return integers.resized(call.draft, Word(compute(type, *operands), type.bits), type.bits)

    return rule


def _mul24(call: _Call) -> Value:
    left, right = (call.draft.number(call.word(place), IntType(24, not call.name[1])) for place in range(2))
    return integers.resized(call.draft, Word(left * right, 32), 32)


def _bit_count(call: _Call) -> Value:
    value, operation = call.word(0), call.name[1]
    number = call.draft.unsigned(value)
    if operation in ("popc", "ctpop"):
        if number.value is None:
            return call.draft.havoc(call.bits, "a count of bits", (number,), limits=(0, value.bits))
        return Word(constant(number.value.bit_count()), call.bits)
    count = ZERO if operation == "ffs" else constant(value.bits)  # for a number that is 0
    if not call.draft.is_static(number):  # on data, the exact term costs more than it gives
        limits = (1, value.bits) if operation == "ffs" else (0, value.bits - 1)
        found = call.draft.havoc(call.bits, "the place of a bit", (number,), limits=limits)
        return Word(select(number, found.term, count), call.bits)
    for bit in range(value.bits):
        if operation in ("clz", "ctlz"):
            count = select(number >= 1 << bit, value.bits - 1 - bit, count)
        else:
            lowest = value.bits - 1 - bit
            count = select(number % (2 << lowest), lowest + (operation == "ffs"), count)
    return Word(count, call.bits)


def _float_extreme(call: _Call) -> Value:
    return floats.extreme(
        call.draft, minimum if call.name[1] == "min" else maximum, call.word(0), call.word(1)
    )


_NVVM = r"llvm\.nvvm\."
_WMMA = rf"{_NVVM}wmma\.m(8|16|32)n(8|16|32)k(4|8|16)\."
_RULES: Sequence[tuple[re.Pattern[str], Callable[[_Call], Value | None]]] = [
    (re.compile(pattern), rule)
    for pattern, rule in {
        rf"{_NVVM}read\.ptx\.sreg\.(.+)": _special_register,
        rf"{_NVVM}(barrier0|barrier\.sync|bar\.sync|barrier\.cta\.sync(\.aligned)?\.all)": _block_barrier,
        rf"{_NVVM}(barrier0\.(and|or|popc)|barrier\.cta\.red\.(and|or|popc)(\.aligned)?\.all)": _block_vote,
        rf"{_NVVM}bar\.warp\.sync": _warp_barrier,
        rf"{_NVVM}shfl\.sync\.(up|down|bfly|idx)\.[if]32(p)?": _shuffle,
        rf"{_NVVM}(vote|match|redux)(\.\w+)?\.sync(\..+)?": _vote,
        rf"{_NVVM}(mma\.m\d.*|wmma\.m\w+\.mma\..*)": _matrix_product,
        rf"{_NVVM}activemask": lambda call: call.draft.havoc(32, "the mask of active lanes"),
        rf"{_NVVM}(membar|fence|nanosleep|griddepcontrol|prefetch).*": lambda _: NOTHING,
        r"llvm\.(lifetime|dbg|invariant|prefetch|donothing|experimental\.noalias).*": lambda _: NOTHING,
        r"llvm\.(trap|debugtrap|ubsantrap)": lambda call: stop(call.thread, "the trap at {} is not reached"),
        r"__assertfail": lambda call: stop(call.thread, "the assertion at {} holds"),
        rf"{_NVVM}exit": lambda call: call.draft.emit(Return(span=call.draft.locate())),
        r"llvm\.assume": _assume,
        r"vprintf": lambda call: call.draft.havoc(32, "the result of printf"),
        r"llvm\.(memcpy|memmove|memset)\..+": _bulk,
        rf"{_NVVM}ld[gu]\.global\..+": _cached_load,
        rf"{_NVVM}cp\.async\.c[ag]\.shared\.global\.(4|8|16)(?:\.s)?": _asynchronous_copy,
        rf"{_NVVM}cp\.async\.(commit\.group|wait\.group|wait\.all)": lambda _: NOTHING,
        rf"{_WMMA}(load|store)\.([a-d])\.(row|col)\.stride\.\D+(8|16|32|64)\..+": _matrix_transfer,
        rf"{_NVVM}atomic\..+": _atomic,
        rf"{_NVVM}isspacep\.(global|shared|local|const)": _is_in_space,
        r"__nv_(?:fast_)?(sincos|sincospi|modf|frexp|remquo)f?": _results_through_pointers,
        r"llvm\.expect\..+|__nv_[a-z]+_as_[a-z]+": lambda call: call.argument(0),
        r"(?:__nv_|llvm\.)(u|s|ll|ull)?min(?:\.\w+)?": _integer_rule(lambda _, x, y: minimum(x, y), 2),
        r"(?:__nv_|llvm\.)(u|s|ll|ull)?max(?:\.\w+)?": _integer_rule(lambda _, x, y: maximum(x, y), 2),
        r"(?:__nv_|llvm\.)(ll)?abs(?:\.\w+)?": _integer_rule(lambda _, x: maximum(x, -x), 1),
        r"__nv_(u)?mul(?:64)?hi": _integer_rule(lambda type, x, y: x * y // (1 << type.bits), 2),
        r"__nv_(u)?mul24": _mul24,
        r"(?:__nv_|llvm\.)(popc|ctpop|clz|ctlz|ffs|cttz)(?:ll|\.i\d+)?": _bit_count,
        r"__nv_nanf?|_ZL\dnanf?PKc": lambda call: call.draft.havoc(call.bits, "a NaN", ()),
        r"__nv_f(min|max)f?": _float_extreme,
        r"__nv_fabsf?|llvm\.fabs\.f\d+": lambda call: floats.magnitude(call.word(0)),
    }.items()
]
