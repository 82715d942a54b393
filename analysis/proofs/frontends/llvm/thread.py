"""The values of operands, and the instructions that neither jump nor call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from inbounds.analysis.llvm import ir, types
from inbounds.analysis.llvm.debug import source_variable
from inbounds.analysis.llvm.flow import Flow
from inbounds.analysis.llvm.instructions import FLOAT_OPERATIONS, INTEGER_OPERATIONS
from inbounds.analysis.llvm.module import Module
from inbounds.analysis.proofs.frontends.contract.meaning import Host
from inbounds.analysis.proofs.frontends.llvm import floats, integers
from inbounds.analysis.proofs.frontends.llvm.draft import Draft, member_types
from inbounds.analysis.proofs.frontends.llvm.memory import Memories
from inbounds.analysis.proofs.frontends.llvm.places import Places
from inbounds.analysis.proofs.frontends.llvm.symbols import Symbols
from inbounds.analysis.proofs.frontends.llvm.values import (
    NULL,
    Aggregate,
    Cell,
    Local,
    Memory,
    NotModelled,
    Pointer,
    Value,
    Word,
    aggregate,
    word,
)
from inbounds.analysis.proofs.model.buffers import Space
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.statements import Effect
from inbounds.analysis.proofs.model.terms import ZERO, as_condition, constant, equal
from inbounds.indexing.errors import Span


@dataclass(eq=False)
class Frame:
    """A function, as one chain of calls reaches it. A loop that repeats the call uses the frame again."""

    function: ir.Function
    flow: Flow
    calls: tuple[int | None, ...]  # the location of each call, from the innermost
    registers: dict[str, Value] = field(default_factory=dict)
    locals: dict[str, Local] = field(default_factory=dict)  # for each alloca and each crossing register
    addresses: dict[str, int | None] = field(default_factory=dict)  # the location of each getelementptr


class Thread:
    """One thread of the kernel, at the instruction that is being translated."""

    frame: Frame

    def __init__(self, module: Module, host: Host, places: Places, is_wide: bool) -> None:
        self.module, self.places = module, places
        self.location: int | None = None
        self.draft = Draft(host, self._span, is_wide)
        self.memory = Memories(self.draft)
        self.pointers = self.memory.pointers
        self.symbols = Symbols(
            module, host.shared_bytes, lambda each: self.memory.untyped(self.value(each), each.type)
        )

    def _span(self) -> Span | None:
        return self.places.through((self.location, *self.frame.calls))

    def local(self, name: str, size: int) -> Local:
        if name not in self.frame.locals:
            self.frame.locals[name] = Local(name.removesuffix(".addr"), size)
        return self.frame.locals[name]

    def define(self, name: str, value: Value) -> None:
        if name in self.frame.flow.crossing:
            self.memory.state[self.local(name, 1)] = {0: Cell(1, value)}
        else:
            self.frame.registers[name] = value

    def value(self, operand: ir.Operand) -> Value:
        if isinstance(operand, ir.Register):
            if operand.name in self.frame.registers:
                return self.frame.registers[operand.name]
            if cells := self.memory.state.get(self.local(operand.name, 1)):
                return cells[0].value
            raise NotModelled(f"the register %{operand.name}, which is used before it is defined")
        if isinstance(operand, ir.Constant):
            return self._constant(operand)
        if isinstance(operand, ir.Symbol):
            return Pointer.to(self.symbols.region(operand.name))
        if isinstance(operand, ir.Instruction):
            return self.computed(operand)
        raise NotModelled("assembly that is used as a value")

    def computed(self, instruction: ir.Instruction) -> Value:
        if instruction.opcode not in _INSTRUCTIONS:
            raise NotModelled(f"the LLVM instruction {instruction.opcode}")
        return _INSTRUCTIONS[instruction.opcode](self, instruction, *map(self.value, instruction.operands))

    def require_device_scope(self, pointer: Pointer) -> None:
        """What is atomic only within a block is as good as any other atomic on that block's own memory."""
        if any(
            isinstance(aim.region, Memory) and aim.region.buffer.space is Space.GLOBAL for aim in pointer.aims
        ):
            raise NotModelled("an operation on global memory that is atomic only within a block")

    def _constant(self, operand: ir.Constant) -> Value:
        type, value = operand.type, operand.value
        if value == "undefined":
            return self.draft.anything(type, "an undefined value")
        if isinstance(value, tuple):
            return Aggregate(tuple(map(self.value, value)))
        if not isinstance(type, types.Scalar):
            return Aggregate(tuple(self._constant(ir.Constant(each, "zero")) for each in member_types(type)))
        if type.kind == "pointer" and value == "zero":
            return Pointer.to(NULL)
        if type.kind in ("pointer", "void"):
            raise NotModelled("a constant of an unexpected type")
        if isinstance(value, float):
            return floats.literal(self.draft, value, type.bits)
        return integers.resized(
            self.draft, Word(ZERO if isinstance(value, str) else constant(value), type.bits), type.bits
        )

    def _addressed(self, operand: ir.Operand, address: Value) -> Pointer:
        """The pointer of an access, which is reported where its address is written."""
        if isinstance(operand, ir.Register):
            self.location = self.frame.addresses.get(operand.name) or self.location
        return self.pointers.as_pointer(address)

    # Memory

    def _alloca(self, instruction: ir.Instruction, *count: Value) -> Value:
        if count or not instruction.result:
            raise NotModelled("a local array whose length is no constant")
        local = self.local(instruction.result, instruction.subject.stride)
        if not local.variable or local.variable.argument:  # any other comes to life where it is declared
            self.memory.state[local] = {}
        return Pointer.to(local)

    def _load(self, instruction: ir.Instruction, address: Value) -> Value:
        pointer = self._addressed(instruction.operands[0], address)
        effect = Effect.ATOMIC_READ if self._is_atomic(instruction, pointer) else Effect.READ
        return self.memory.load(pointer, instruction.type, instruction.alignment, effect)

    def _store(self, instruction: ir.Instruction, value: Value, address: Value) -> Value:
        pointer = self._addressed(instruction.operands[1], address)
        effect = Effect.ATOMIC_WRITE if self._is_atomic(instruction, pointer) else Effect.WRITE
        self.memory.store(pointer, value, instruction.operands[0].type, instruction.alignment, effect)
        return NOTHING

    def _is_atomic(self, instruction: ir.Instruction, pointer: Pointer) -> bool:
        """`volatile` makes nothing atomic in CUDA C++."""
        if instruction.flags & _NARROW_SCOPES:
            self.require_device_scope(pointer)
        return "atomic" in instruction.flags

    def _update(self, instruction: ir.Instruction, address: Value, *_: Value) -> Value:
        pointer, type = self.pointers.as_pointer(address), instruction.operands[1].type
        self._is_atomic(instruction, pointer)
        effect = Effect.ATOMIC_WRITE if "xchg" in instruction.flags else Effect.ATOMIC_UPDATE
        old = self.memory.update(pointer, type, instruction.alignment, effect)
        if instruction.opcode == "atomicrmw":
            return old
        return Aggregate((old, self.draft.havoc(1, "whether a compare-and-swap succeeds")))

    def _getelementptr(self, instruction: ir.Instruction, base: Value, *indices: Value) -> Value:
        type: types.Type = types.Array(instruction.subject, 0)
        distance = ZERO
        for index in (self.draft.integer(word(each), is_signed=True) for each in indices):
            if isinstance(type, types.Array):
                distance, type = distance + index * type.element.stride, type.element
            elif isinstance(type, types.Struct) and index.value in range(len(type.fields)):
                distance, type = distance + type.offsets[index.label], type.fields[index.label]
            else:
                raise NotModelled("a getelementptr that leaves its type")
        if instruction.result:
            self.frame.addresses[instruction.result] = instruction.location
        return self.pointers.as_pointer(base).moved(distance)

    # Scalars

    def _integer(self, instruction: ir.Instruction, left: Value, right: Value) -> Value:
        return integers.binary(
            self.draft, instruction.opcode, word(left), word(right), "nsw" in instruction.flags
        )

    def _float(self, instruction: ir.Instruction, *operands: Value) -> Value:
        return self.draft.havoc(
            _bits(instruction.type), floats.ARITHMETIC, [word(each).term for each in operands]
        )

    def _icmp(self, instruction: ir.Instruction, left: Value, right: Value) -> Value:
        (predicate,) = instruction.flags
        if isinstance(left, Pointer) and isinstance(right, Pointer):
            return Word(self.pointers.compared(predicate, left, right), 1)
        return Word(integers.compared(self.draft, predicate, *map(self.pointers.as_word, (left, right))), 1)

    def _fcmp(self, instruction: ir.Instruction, left: Value, right: Value) -> Value:
        (predicate,) = instruction.flags
        return Word(floats.compared(self.draft, predicate, word(left), word(right)), 1)

    def _resize(self, instruction: ir.Instruction, operand: Value) -> Value:
        value, bits = self.pointers.as_word(operand), _bits(instruction.type)
        if bits <= value.bits:
            return integers.resized(self.draft, value, bits)
        return integers.extended(self.draft, value, bits, instruction.opcode == "sext")

    def _to_float(self, instruction: ir.Instruction, operand: Value) -> Value:
        number = self.draft.number(word(operand), IntType(word(operand).bits, instruction.opcode == "sitofp"))
        return floats.from_integer(self.draft, number, _bits(instruction.type))

    def _from_float(self, instruction: ir.Instruction, operand: Value) -> Value:
        return floats.to_integer(
            self.draft, word(operand), IntType(_bits(instruction.type), instruction.opcode == "fptosi")
        )

    def _bitcast(self, instruction: ir.Instruction, operand: Value) -> Value:
        source, target = instruction.operands[0].type, instruction.type
        if isinstance(source, types.Scalar) and isinstance(target, types.Scalar):
            return operand
        if any(_bits(each) % 8 for each in (source, target)):
            raise NotModelled("a cast of a vector of bits")
        return self.memory.typed(self.memory.untyped(operand, source), target)

    def _select(self, _: ir.Instruction, condition: Value, then: Value, otherwise: Value) -> Value:
        return self.pointers.chosen(as_condition(word(condition).term), then, otherwise)

    # Aggregates

    def _extract(self, instruction: ir.Instruction, value: Value, *path: Value) -> Value:
        for index in (self.draft.unsigned(word(each)) for each in path):
            members = aggregate(value)
            if index.value in range(len(members)):
                value = members[index.label]
                continue
            value = self.draft.anything(instruction.type, "a lane outside its vector")
            for lane, member in enumerate(members):
                value = self.pointers.chosen(equal(index, lane), member, value)
        return value

    def _insert(self, instruction: ir.Instruction, value: Value, new: Value, *path: Value) -> Value:
        if not path:
            return new
        index = self.draft.unsigned(word(path[0]))
        return Aggregate(
            tuple(
                member
                if index.value not in (None, place)
                else self.pointers.chosen(
                    equal(index, place), self._insert(instruction, member, new, *path[1:]), member
                )
                for place, member in enumerate(aggregate(value))
            )
        )

    def _shufflevector(self, instruction: ir.Instruction, first: Value, second: Value, mask: Value) -> Value:
        both = Aggregate((*aggregate(first), *aggregate(second)))
        lane = ir.Instruction("extractelement", types.innermost(instruction.type))
        return Aggregate(tuple(self._extract(lane, both, index) for index in aggregate(mask)))


NOTHING = Aggregate(())  # the result of an instruction that has none
_NARROW_SCOPES = frozenset({"block", "cluster", "singlethread"})
_Rule = Callable[..., Value]


def declared_locals(module: Module, function: ir.Function) -> Iterator[tuple[str, Local]]:
    """The allocas that are variables of the source, with their names and types."""
    instructions = [each for block in function.blocks.values() for each in block.instructions]
    sizes = {each.result: each.subject.stride for each in instructions if each.opcode == "alloca"}
    for each in instructions:
        address, variable = (
            each.operands[0] if each.operands else None,
            source_variable(module, each.variable),
        )
        if variable and isinstance(address, ir.Register) and address.name in sizes:
            yield address.name, Local(variable.name or address.name, sizes[address.name], variable)


def _bits(type: types.Type) -> int:
    scalar = types.innermost(type)
    if not isinstance(scalar, types.Scalar) or not scalar.bits:
        raise NotModelled("an operation on a value of an unexpected type")
    return scalar.bits


def _lanewise(rule: _Rule) -> _Rule:
    def on_each_lane(thread: Thread, instruction: ir.Instruction, *operands: Value) -> Value:
        if not isinstance(operands[0], Aggregate):
            return rule(thread, instruction, *operands)
        return Aggregate(
            tuple(rule(thread, instruction, *lane) for lane in zip(*map(aggregate, operands), strict=False))
        )

    return on_each_lane


_INSTRUCTIONS: Mapping[str, _Rule] = {
    "alloca": Thread._alloca,
    "load": Thread._load,
    "store": Thread._store,
    "atomicrmw": Thread._update,
    "cmpxchg": Thread._update,
    "fence": lambda *_: NOTHING,  # it orders only what atomics order, and no proof rests on that
    "getelementptr": Thread._getelementptr,
    **dict.fromkeys(INTEGER_OPERATIONS, _lanewise(Thread._integer)),
    **dict.fromkeys((*FLOAT_OPERATIONS, "fptrunc", "fpext"), _lanewise(Thread._float)),
    "fneg": _lanewise(lambda _thread, _instruction, operand: floats.negated(word(operand))),
    "icmp": _lanewise(Thread._icmp),
    "fcmp": _lanewise(Thread._fcmp),
    **dict.fromkeys(("trunc", "zext", "sext", "ptrtoint"), _lanewise(Thread._resize)),
    **dict.fromkeys(("sitofp", "uitofp"), _lanewise(Thread._to_float)),
    **dict.fromkeys(("fptosi", "fptoui"), _lanewise(Thread._from_float)),
    "inttoptr": lambda thread, _instruction, operand: thread.pointers.as_pointer(operand),
    **dict.fromkeys(("addrspacecast", "freeze"), lambda _thread, _instruction, operand: operand),
    "bitcast": Thread._bitcast,
    "select": _lanewise(Thread._select),
    **dict.fromkeys(("extractvalue", "extractelement"), Thread._extract),
    **dict.fromkeys(("insertvalue", "insertelement"), Thread._insert),
    "shufflevector": Thread._shufflevector,
}
