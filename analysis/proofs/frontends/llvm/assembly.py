"""Inline PTX. Loads, stores, barriers and simple integer arithmetic are modelled.

Any other instruction must be known to touch no memory, and then its results may be anything.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from inbounds.analysis.llvm import ir, types
from inbounds.analysis.proofs.frontends.llvm import integers, intrinsics, transfers, warps
from inbounds.analysis.proofs.frontends.llvm.thread import NOTHING, Thread
from inbounds.analysis.proofs.frontends.llvm.values import (
    Aggregate,
    Local,
    Memory,
    NotModelled,
    Pointer,
    Value,
    Word,
    aggregate,
    word,
)
from inbounds.analysis.proofs.model.statements import Effect, Return
from inbounds.analysis.proofs.model.terms import TRUE, Term, as_condition, constant, negation, select

_PURE = frozenset({
    "abs", "add", "addc", "and", "bfe", "bfi", "bfind", "bmsk", "brev", "clz", "cnot", "copysign", "cos",
    "createpolicy", "cvt", "cvta", "div", "dp2a", "dp4a", "ex2", "fma", "fns", "isspacep", "lg2", "lop3",
    "mad", "mad24", "madc", "max", "min", "mov", "mul", "mul24", "neg", "not", "or", "popc", "prmt", "rcp",
    "rem", "rsqrt", "sad", "selp", "set", "setp", "shf", "shl", "shr", "sin", "slct", "sqrt", "sub", "subc",
    "szext", "tanh", "testp", "vabsdiff", "vabsdiff2", "vabsdiff4", "vadd", "vadd2", "vadd4", "vavrg2",
    "vavrg4", "vmad", "vmax", "vmax2", "vmax4", "vmin", "vmin2", "vmin4", "vset", "vset2", "vset4", "vshl",
    "vshr", "vsub", "vsub2", "vsub4", "xor",
})  # fmt: skip
_INERT = frozenset({
    "fence", "griddepcontrol", "membar", "nanosleep", "pmevent", "prefetch", "prefetchu", "setmaxnreg",
})  # fmt: skip
_ARITHMETIC = frozenset({"add", "sub", "mul", "and", "or", "xor"})
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_INSTRUCTION = re.compile(r"(?:@(!?)([%$\w]+)\s+)?([a-z][\w.:]*)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"\{[^{}]*\}|\[[^\[\]]*\]|[^,\s][^,]*")
_TYPE = re.compile(r"(?:[bsuf]|bf)(8|16|32|64|128)(x2)?")
_NUMBER = re.compile(r"(-?(?:0[xX][0-9a-fA-F]{1,16}|0|[1-9][0-9]{0,19}))U?")


class _Instruction(NamedTuple):
    opcode: str
    modifiers: list[str]
    operands: list[str]
    guard: Term

    def __str__(self) -> str:
        return f"the PTX instruction {'.'.join([self.opcode, *self.modifiers])}"

    @property
    def bits(self) -> int:
        """Of one element, by the last type that the name has."""
        for found in filter(None, map(_TYPE.fullmatch, reversed(self.modifiers))):
            return int(found[1]) * (2 if found[2] else 1)
        raise NotModelled(f"{self}, which has no type")

    def operand(self, place: int) -> str:
        if place >= len(self.operands):
            raise NotModelled(f"{self}, with too few operands")
        return self.operands[place]


def run(
    thread: Thread, callee: ir.Assembly, call: ir.Instruction, arguments: Sequence[Value]
) -> Value | None:
    """Gives the outputs, or None if the thread ends."""
    type = call.type
    outputs = list(type.fields) if isinstance(type, types.Struct) else [] if type == types.VOID else [type]
    constraints = [each for each in callee.constraints.split(",") if each and each[0] != "~"]
    if any("*" in each for each in constraints) or len(constraints) != len(outputs) + len(arguments):
        raise NotModelled("assembly with an operand in memory")
    machine = _Machine(thread)
    for number, argument in enumerate(arguments, start=len(outputs)):
        machine.registers[f"${number}"] = argument
        if constraints[number].isdecimal():  # an operand that is read and written
            machine.registers[f"${constraints[number]}"] = argument
    for text in _statements(callee.text):
        if not machine.execute(text):
            return None
    results = [machine.output(f"${number}", each) for number, each in enumerate(outputs)]
    return Aggregate(tuple(results)) if isinstance(type, types.Struct) else next(iter(results), NOTHING)


def _statements(text: str) -> Iterator[str]:
    """An inner scope's registers get names of their own, and declarations are left out."""
    scopes: list[dict[str, str]] = [{}]

    def renamed(part: str) -> str:
        return re.sub(r"[%$\w]+", lambda name: scopes[-1].get(name[0], name[0]), part)

    for number, statement in enumerate(re.sub(r"\$\{(\d+)\}", r"$\1", _COMMENT.sub(" ", text)).split(";")):
        while (statement := statement.strip())[:1] in ("{", "}"):
            scopes = [*scopes, dict(scopes[-1])] if statement[0] == "{" else scopes[:-1] or [{}]
            statement = statement[1:]
        if statement.startswith(".reg"):
            scopes[-1] |= {name: f"{name}_in_{number}" for name in re.findall(r"(?<=[\s,])[%\w]+", statement)}
        elif found := _INSTRUCTION.fullmatch(statement):
            yield renamed(statement[: found.start(3)]) + found[3] + renamed(statement[found.end(3) :])
        elif statement and not statement.startswith(".pragma"):
            raise NotModelled(f"the PTX `{statement.split()[0]}`")


class _Machine:
    def __init__(self, thread: Thread) -> None:
        self.thread, self.draft, self.pointers = thread, thread.draft, thread.pointers
        self.registers: dict[str, Value] = {}

    def execute(self, text: str) -> bool:
        """Gives whether the thread may go on."""
        found = _INSTRUCTION.fullmatch(text)
        assert found
        guard = as_condition(self.word(found[2], 1).term) if found[2] else TRUE
        opcode, *modifiers = found[3].split(".")
        operands = [each.strip() for each in _OPERAND.findall(found[4])]
        instruction = _Instruction(opcode, modifiers, operands, negation(guard) if found[1] else guard)
        if opcode in _INERT:
            return True
        if opcode not in _RULES and (opcode not in _PURE or "[" in found[4]):
            raise NotModelled(str(instruction))
        with self.draft.only_if(instruction.guard):
            results = _RULES.get(opcode, _Machine._unmodelled)(self, instruction)
        if results:
            for name, value in zip(_names(instruction.operand(0)), results, strict=False):
                self._assign(name, value, instruction.guard)
        return opcode not in ("exit", "trap") or instruction.guard is not TRUE

    def output(self, name: str, type: types.Type) -> Value:
        if name not in self.registers or not isinstance(type, types.Scalar):
            return self.draft.anything(type, "a result of assembly")
        return (
            self.pointers.as_pointer(self.registers[name])
            if type.kind == "pointer"
            else self.word(name, type.bits)
        )

    def _assign(self, name: str, value: Value, guard: Term) -> None:
        if guard is not TRUE:
            value = self.pointers.as_word(value)
            value = self.pointers.chosen(guard, value, self.word(name, value.bits))
        self.registers[name] = value

    def value(self, text: str, bits: int) -> Value:
        if text in self.registers:
            return self.registers[text]
        if number := _NUMBER.fullmatch(text):
            return integers.resized(self.draft, Word(constant(int(number[1], 0)), bits), bits)
        special = warps.special_register(self.draft, text.lstrip("%")) if text.startswith("%") else None
        return special or self.draft.havoc(bits, f"`{text}` in assembly")

    def word(self, text: str, bits: int) -> Word:
        value = self.pointers.as_word(self.value(text, bits))
        if value.bits < bits:
            return self.draft.havoc(bits, f"`{text}` in assembly")
        return integers.resized(self.draft, value, bits)

    def _address(self, text: str) -> Pointer:
        found = re.fullmatch(r"\[\s*([%$\w]+)\s*(?:\+\s*([-$\w]+)\s*)?\]", text)
        if not found or found[1] not in self.registers:
            raise NotModelled(f"the address {text} in assembly")
        pointer = self.pointers.as_pointer(self.registers[found[1]])
        return pointer.moved(self.draft.signed(self.word(found[2], 32))) if found[2] else pointer

    # Each rule gives the values of the registers in its first operand.

    def _unmodelled(self, instruction: _Instruction) -> list[Value]:
        """Each result is a function of the operands. Its width is not known here, so it takes the widest."""
        names = [name for operand in instruction.operands[1:] for name in re.findall(r"[%$\w]+", operand)]
        inputs = [
            self.pointers.as_word(self.registers[name]).term for name in names if name in self.registers
        ]
        is_function = (
            all(name in self.registers or name[0].isdigit() for name in names)
            and instruction.opcode[-1] != "c"
        )
        what = f"the result of {instruction}"
        return [
            self.draft.havoc(64, what, inputs if is_function else None)
            for _ in _names(instruction.operand(0))
        ]

    def _move(self, instruction: _Instruction) -> list[Value]:
        if any("{" in operand for operand in instruction.operands) or "pred" in instruction.modifiers:
            return self._unmodelled(instruction)
        return [self.value(instruction.operand(1), instruction.bits)]

    def _convert(self, instruction: _Instruction) -> list[Value]:
        if not (found := re.fullmatch(r"[su](32|64) ([su])(32|64)", " ".join(instruction.modifiers))):
            return self._unmodelled(instruction)
        wide = integers.extended(
            self.draft, self.word(instruction.operand(1), int(found[3])), 64, found[2] == "s"
        )
        return [integers.resized(self.draft, wide, int(found[1]))]

    def _arithmetic(self, instruction: _Instruction) -> list[Value]:
        if not re.fullmatch(r"(lo )?[bsu](16|32|64)", " ".join(instruction.modifiers)):
            return self._unmodelled(instruction)
        left, right = (self.word(instruction.operand(place), instruction.bits) for place in (1, 2))
        return [integers.binary(self.draft, instruction.opcode, left, right)]

    def _compare(self, instruction: _Instruction) -> list[Value]:
        found = re.fullmatch(r"(eq|ne|lt|le|gt|ge) ([bsu])(16|32|64)", " ".join(instruction.modifiers))
        if not found:
            return self._unmodelled(instruction)
        left, right = (self.word(instruction.operand(place), instruction.bits) for place in (1, 2))
        holds = integers.compared(self.draft, found[2].replace("b", "u") + found[1], left, right)
        return [Word(holds, 1), Word(negation(holds), 1)]

    def _moved(self, instruction: _Instruction, place: int) -> tuple[Pointer, types.Array, bool]:
        """The address, what moves, and whether the access is atomic."""
        modifiers = set(instruction.modifiers)
        if modifiers & {"async", "bulk", "param", "shared::cluster", "mmio"}:
            raise NotModelled(str(instruction))
        pointer = self._address(instruction.operand(place))
        named = {each.partition(":")[0] for each in modifiers} & {"global", "shared", "local"}
        regions = [aim.region for aim in pointer.aims if isinstance(aim.region, Local | Memory)]
        spaces = {each.buffer.space.value if isinstance(each, Memory) else "local" for each in regions}
        if named and not spaces <= named:
            raise NotModelled(f"{instruction}, with an address in another space")
        if modifiers & {"cta", "cluster"}:
            self.thread.require_device_scope(pointer)
        count = next((count for count in (2, 4, 8) if f"v{count}" in modifiers), 1)
        is_atomic = bool(modifiers & {"relaxed", "acquire", "release"})
        return pointer, types.Array(types.integer(instruction.bits), count, is_vector=True), is_atomic

    def _load(self, instruction: _Instruction) -> list[Value]:
        pointer, type, is_atomic = self._moved(instruction, 1)
        loaded = self.thread.memory.load(
            pointer, type, type.bytes, Effect.ATOMIC_READ if is_atomic else Effect.READ
        )
        is_signed = f"s{instruction.bits}" in instruction.modifiers  # the register may be wider
        return [
            integers.extended(self.draft, word(each), max(64, instruction.bits), is_signed)
            for each in aggregate(loaded)
        ]

    def _store(self, instruction: _Instruction) -> list[Value]:
        pointer, type, is_atomic = self._moved(instruction, 0)
        value = Aggregate(tuple(self.word(name, instruction.bits) for name in _names(instruction.operand(1))))
        self.thread.memory.store(
            pointer, value, type, type.bytes, Effect.ATOMIC_WRITE if is_atomic else Effect.WRITE
        )
        return []

    def _update(self, instruction: _Instruction) -> list[Value]:
        has_result = instruction.opcode == "atom"
        pointer, type, _ = self._moved(instruction, int(has_result))
        old = self.thread.memory.update(pointer, type, type.bytes)
        return list(aggregate(old)) if has_result else []

    def _copy(self, instruction: _Instruction) -> list[Value]:
        name = " ".join(instruction.modifiers)
        if re.fullmatch("async (commit_group|wait_group|wait_all)", name):
            return []
        size = self.word(instruction.operand(2), 32).term.value if len(instruction.operands) > 2 else None
        if not re.match("async c[ag] shared(::cta)? global", name) or size not in (4, 8, 16):
            raise NotModelled(str(instruction))
        read = constant(size)
        for text in instruction.operands[3 : -1 if "cache_hint" in name else None]:
            given = self.pointers.as_word(self.value(text, 32))  # a size, or whether to read nothing
            read = (
                select(given.term, 0, size) if given.bits == 1 else self.draft.unsigned(self.word(text, 32))
            )
        target, source = (self._address(instruction.operand(place)) for place in (0, 1))
        transfers.asynchronous_copy(self.thread.memory, target, source, size, read)
        return []

    def _load_matrix(self, instruction: _Instruction) -> list[Value]:
        """Each of the first 8, 16 or 32 lanes gives the address of one row, of 16 bytes."""
        if "m8n8" not in instruction.modifiers:
            raise NotModelled(str(instruction))
        names = _names(instruction.operand(0))
        warps.warp_barrier(self.draft, None, "ldmatrix")
        with self.draft.only_if(warps.lane(self.draft) < 8 * len(names)):
            self.thread.memory.load(self._address(instruction.operand(1)), types.integer(128), 16)
        return [self.draft.havoc(32, "a fragment of a matrix") for _ in names]

    def _matrix_product(self, instruction: _Instruction) -> list[Value]:
        warps.warp_barrier(self.draft, None, instruction.opcode)
        return [self.draft.havoc(64, "a fragment of a matrix") for _ in _names(instruction.operand(0))]

    def _fetch(self, instruction: _Instruction) -> list[Value]:
        """The hardware keeps a texture's coordinates in bounds."""
        return [self.draft.havoc(64, "a value of a texture") for _ in _names(instruction.operand(0))]

    def _shuffle(self, instruction: _Instruction) -> list[Value]:
        if not (found := re.fullmatch(r"sync (up|down|bfly|idx) b32", " ".join(instruction.modifiers))):
            raise NotModelled(str(instruction))
        value, distance, control, mask = (self.word(instruction.operand(place), 32) for place in range(1, 5))
        return list(warps.shuffle(self.draft, found[1], mask, value, distance, control))

    def _vote(self, instruction: _Instruction) -> list[Value]:
        if instruction.opcode != "activemask":
            if "sync" not in instruction.modifiers or not instruction.operands:
                raise NotModelled(str(instruction))
            warps.warp_barrier(self.draft, self.word(instruction.operands[-1], 32), instruction.opcode)
        return [self.draft.havoc(64, f"the result of {instruction}") for _ in _names(instruction.operand(0))]

    def _barrier(self, instruction: _Instruction) -> list[Value]:
        name = " ".join(instruction.modifiers)
        if name == "warp sync":
            warps.warp_barrier(
                self.draft, self.word(instruction.operand(0), 32), "bar.warp.sync", orders_memory=True
            )
        elif re.fullmatch("(cta )?sync( aligned)?", name) and len(instruction.operands) == 1:
            if self.word(instruction.operand(0), 32).term.value is None:
                raise NotModelled("a barrier whose number is no constant")
            warps.block_barrier(self.draft)
        else:
            raise NotModelled(f"{instruction}, for part of a block")
        return []

    def _stop(self, instruction: _Instruction) -> list[Value]:
        if instruction.opcode == "trap":
            intrinsics.stop(self.thread, "the trap at {} is not reached")
        else:
            self.draft.emit(Return(span=self.draft.locate()))
        return []


def _names(operand: str) -> list[str]:
    return [name.strip() for name in re.split(r"[,|]", re.sub("[{}]", "", operand))]


_RULES: Mapping[str, Callable[[_Machine, _Instruction], list[Value]]] = {
    **dict.fromkeys(("mov", "cvta"), _Machine._move),
    "cvt": _Machine._convert,
    **dict.fromkeys(_ARITHMETIC, _Machine._arithmetic),
    "setp": _Machine._compare,
    **dict.fromkeys(("ld", "ldu"), _Machine._load),
    "st": _Machine._store,
    **dict.fromkeys(("atom", "red"), _Machine._update),
    "cp": _Machine._copy,
    "ldmatrix": _Machine._load_matrix,
    **dict.fromkeys(("mma", "movmatrix"), _Machine._matrix_product),
    **dict.fromkeys(("tex", "tld4"), _Machine._fetch),
    **dict.fromkeys(("vote", "match", "redux", "activemask"), _Machine._vote),
    "shfl": _Machine._shuffle,
    **dict.fromkeys(("bar", "barrier"), _Machine._barrier),
    **dict.fromkeys(("exit", "trap"), _Machine._stop),
}
