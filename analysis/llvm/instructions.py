"""Parses types, operands and instructions, each from one line."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from inbounds.analysis.llvm import ir
from inbounds.analysis.llvm.tokens import Tokens, string_bytes, unquoted
from inbounds.analysis.llvm.types import POINTER, VOID, Array, Scalar, Struct, Type, integer

INTEGER_OPERATIONS = frozenset({
    "add", "sub", "mul", "sdiv", "udiv", "srem", "urem", "shl", "lshr", "ashr", "and", "or", "xor",
})  # fmt: skip
FLOAT_OPERATIONS = frozenset(["fadd", "fsub", "fmul", "fdiv", "frem"])
CASTS = frozenset({
    "trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp", "ptrtoint",
    "inttoptr", "bitcast", "addrspacecast",
})  # fmt: skip
_FLAGS = frozenset({
    "nsw", "nuw", "nusw", "exact", "disjoint", "nneg", "samesign", "inbounds", "volatile", "atomic", "weak",
    "fast", "nnan", "ninf", "nsz", "arcp", "contract", "afn", "reassoc",
})  # fmt: skip
_NAMED_TYPES: dict[str, Type] = {
    "ptr": POINTER,
    **dict.fromkeys(("void", "label", "metadata", "token"), VOID),
    **{name: Scalar("float", 16) for name in ("half", "bfloat")},
    "float": Scalar("float", 32),
    "double": Scalar("float", 64),
    "fp128": Scalar("float", 128),
}
_NAMED_CONSTANTS: dict[str, int | str] = {
    "true": 1, "false": 0, "null": "zero", "zeroinitializer": "zero",
    "undef": "undefined", "poison": "undefined",
}  # fmt: skip
_WORDS_THAT_START_VALUES = frozenset(
    {*_NAMED_CONSTANTS, *CASTS, *INTEGER_OPERATIONS, "getelementptr", "splat"}
)
_INTEGER_TYPE = re.compile(r"i([1-9][0-9]{0,3})")
_WORD = re.compile(r"[a-z_][a-z_0-9]*")
_LONGEST_VECTOR = 1024


class Attributes(NamedTuple):
    """Those attributes of a parameter or an argument that change what it means."""

    alignment: int
    by_value: Type | None


class LineParser:
    def __init__(self, tokens: Tokens, named_type: Callable[[str], Type | None]) -> None:
        self.tokens = tokens
        self._named_type = named_type

    # Types

    def at_type(self) -> bool:
        token = self.tokens.peek()
        return (
            token in _NAMED_TYPES or token[:1] in ("%", "[", "{", "<") or bool(_INTEGER_TYPE.fullmatch(token))
        )

    def type(self) -> Type:
        tokens = self.tokens
        if not self.at_type():
            tokens.fail("a type")
        if tokens.peek().startswith("%"):
            return self._named_type(tokens.name("%")) or tokens.fail("a type that is defined before this")
        token = tokens.take()
        if token == "{":
            return Struct(tuple(tokens.separated(self.type, "}")))
        if token == "<" and tokens.accept("{"):
            packed = Struct(tuple(tokens.separated(self.type, "}")), packed=True)
            tokens.expect(">")
            return packed
        if token in ("[", "<"):
            count = tokens.count()
            if token == "<" and not 0 < count <= _LONGEST_VECTOR:
                tokens.fail(f"a vector of 1 to {_LONGEST_VECTOR} elements")
            tokens.expect("x")
            array = Array(self.type(), count, is_vector=token == "<")
            tokens.expect(">" if array.is_vector else "]")
            return array
        if token == "ptr" and tokens.accept("addrspace"):
            tokens.skip()
        return _NAMED_TYPES.get(token) or integer(int(token[1:]))

    # Operands

    def typed(self) -> ir.Operand:
        return self.operand(self.type())

    def operand(self, type: Type) -> ir.Operand:
        tokens, token = self.tokens, self.tokens.peek()
        if token.startswith("%"):
            return ir.Register(type, tokens.name("%"))
        if token.startswith("@"):
            return ir.Symbol(type, tokens.name("@"))
        if token in _NAMED_CONSTANTS:
            return ir.Constant(type, _NAMED_CONSTANTS[tokens.take()])  # type: ignore[arg-type]
        if token in _WORDS_THAT_START_VALUES and token != "splat":
            return self._constant_expression()
        if not isinstance(type, Scalar):
            return ir.Constant(type, self._members(type))
        return ir.Constant(type, self._float() if type.kind == "float" else tokens.integer())

    def _float(self) -> int | float:
        """A float, or the bits of one that LLVM prints only as bits."""
        token = self.tokens.peek()
        if found := re.fullmatch(r"0x([HRL]?)([0-9A-F]{1,32})", token):
            self.tokens.take()
            bits = int(found[2], 16)
            return bits if found[1] or bits >> 64 else float(struct.unpack(">d", bits.to_bytes(8))[0])
        if not re.fullmatch(r"[-+]?[0-9]+\.[0-9]*(e[-+]?[0-9]+)?", token):
            self.tokens.fail("a float")
        return float(self.tokens.take())

    def _members(self, type: Array | Struct) -> tuple[ir.Operand, ...]:
        tokens = self.tokens
        members: list[ir.Operand]
        if tokens.peek().startswith('c"'):
            members = [ir.Constant(integer(8), byte) for byte in string_bytes(tokens.take())]
        elif isinstance(type, Array) and type.is_vector and tokens.accept("splat", "("):
            members = tokens.separated(self.typed, ")") * type.count
        elif isinstance(type, Array):
            tokens.expect("<" if type.is_vector else "[")
            members = tokens.separated(self.typed, ">" if type.is_vector else "]")
        else:
            tokens.accept("<")
            tokens.expect("{")
            members = tokens.separated(self.typed, "}")
            if type.packed:
                tokens.expect(">")
        if len(members) != (type.count if isinstance(type, Array) else len(type.fields)):
            tokens.fail("as many members as the type has")
        return tuple(members)

    def _constant_expression(self) -> ir.Instruction:
        opcode, flags = self.tokens.take(), self.tokens.words(_FLAGS)
        if self.tokens.accept("inrange"):
            self.tokens.skip()
        self.tokens.expect("(")
        if opcode in INTEGER_OPERATIONS:
            left, right = self._operands(2)
            expression = ir.Instruction(opcode, left.type, (left, right), flags)
        else:
            expression = _PARSERS[opcode](self, ir.Instruction(opcode, flags=flags))
        self.tokens.expect(")")
        return expression

    def _operands(self, count: int) -> tuple[ir.Operand, ...]:
        operands = [self.typed()]
        while len(operands) < count:
            self.tokens.expect(",")
            operands.append(self.typed())
        return tuple(operands)

    def attributes(self) -> Attributes:
        tokens, alignment, by_value = self.tokens, 1, None
        while _WORD.fullmatch(tokens.peek()) and tokens.peek() not in _WORDS_THAT_START_VALUES:
            if tokens.accept("align"):
                alignment = self._alignment()
            elif tokens.accept("byval", "("):
                by_value = self.type()
                tokens.expect(")")
            else:
                tokens.take()
                if tokens.peek() == "(":
                    tokens.skip()
            while tokens.peek().startswith('"') or tokens.peek() == "=":
                tokens.take()
        return Attributes(alignment, by_value)

    def skip_to_type(self) -> None:
        """Passes linkage, a calling convention and the result's attributes."""
        while not self.at_type():
            self.tokens.skip()

    def trailer(self) -> tuple[int, int | None]:
        """The alignment and the number of the debug information, among what is left of the line."""
        tokens, alignment, debug = self.tokens, 1, None
        while tokens.peek():
            if tokens.accept("align"):
                alignment = self._alignment()
            elif tokens.accept("!dbg"):
                debug = tokens.integer("!")
            else:
                tokens.take()
        return alignment, debug

    def _alignment(self) -> int:
        if (alignment := self.tokens.count()).bit_count() != 1:
            self.tokens.fail("an alignment that is a power of two, before this")
        return alignment

    # Instructions

    def instruction(self) -> ir.Instruction:
        tokens, result = self.tokens, None
        if tokens.peek(1) == "=":
            result = tokens.name("%")
            tokens.take()
        tokens.words(("tail", "musttail", "notail"))
        draft = ir.Instruction(tokens.take(), flags=tokens.words(_FLAGS), result=result)
        if parser := _PARSERS.get(draft.opcode):
            draft = parser(self, draft)
        if tokens.accept("syncscope", "("):
            draft = replace(draft, flags=draft.flags | {unquoted(tokens.take())})
        alignment, location = self.trailer()
        return replace(draft, alignment=alignment, location=draft.location or location)

    def _binary(self, draft: ir.Instruction) -> ir.Instruction:
        left = self.typed()
        self.tokens.expect(",")
        return replace(draft, type=left.type, operands=(left, self.operand(left.type)))

    def _unary(self, draft: ir.Instruction) -> ir.Instruction:
        operand = self.typed()
        return replace(draft, type=operand.type, operands=(operand,))

    def _comparison(self, draft: ir.Instruction) -> ir.Instruction:
        draft = self._binary(replace(draft, flags=frozenset({self.tokens.take()})))
        compared = draft.type
        return replace(
            draft, type=replace(compared, element=integer(1)) if isinstance(compared, Array) else integer(1)
        )

    def _cast(self, draft: ir.Instruction) -> ir.Instruction:
        operand = self.typed()
        self.tokens.expect("to")
        return replace(draft, type=self.type(), operands=(operand,))

    def _select(self, draft: ir.Instruction) -> ir.Instruction:
        operands = self._operands(3)
        return replace(draft, type=operands[1].type, operands=operands)

    def _alloca(self, draft: ir.Instruction) -> ir.Instruction:
        subject, count = self.type(), ()
        if self.tokens.accept(",") and self.at_type():
            return replace(draft, type=POINTER, subject=subject, operands=(self.typed(),))
        return replace(draft, type=POINTER, subject=subject, operands=count)

    def _load(self, draft: ir.Instruction) -> ir.Instruction:
        type = self.type()
        self.tokens.expect(",")
        return replace(draft, type=type, operands=(self.typed(),))

    def _store(self, draft: ir.Instruction) -> ir.Instruction:
        return replace(draft, operands=self._operands(2))

    def _atomicrmw(self, draft: ir.Instruction) -> ir.Instruction:
        flags, operands = draft.flags | {self.tokens.take()}, self._operands(2)
        return replace(draft, type=operands[1].type, operands=operands, flags=flags)

    def _cmpxchg(self, draft: ir.Instruction) -> ir.Instruction:
        operands = self._operands(3)
        return replace(draft, type=Struct((operands[1].type, integer(1))), operands=operands)

    def _getelementptr(self, draft: ir.Instruction) -> ir.Instruction:
        subject, operands = self.type(), []
        while self.tokens.peek() == "," and not self.tokens.peek(1).startswith("!"):
            self.tokens.take()
            operands.append(self.typed())
        if not operands:
            self.tokens.fail("a pointer")
        return replace(draft, type=operands[0].type, subject=subject, operands=tuple(operands))

    def _member_access(self, draft: ir.Instruction) -> ir.Instruction:
        """extractvalue and insertvalue. The path to the member becomes further operands."""
        operands = self._operands(1 if draft.opcode == "extractvalue" else 2)
        member = operands[0].type
        while self.tokens.peek() == "," and not self.tokens.peek(1).startswith("!"):
            self.tokens.take()
            index = self.tokens.count()
            if isinstance(member, Scalar) or index >= (
                member.count if isinstance(member, Array) else len(member.fields)
            ):
                self.tokens.fail("the number of a member, before this")
            member = member.element if isinstance(member, Array) else member.fields[index]
            operands += (ir.Constant(integer(32), index),)
        return replace(
            draft, type=member if draft.opcode == "extractvalue" else operands[0].type, operands=operands
        )

    def _lane_access(self, draft: ir.Instruction) -> ir.Instruction:
        """extractelement, insertelement and shufflevector."""
        operands = self._operands(2 if draft.opcode == "extractelement" else 3)
        vector, last = operands[0].type, operands[-1].type
        if not isinstance(vector, Array):
            self.tokens.fail("a vector, before this")
        if draft.opcode == "shufflevector" and isinstance(last, Array):
            vector = replace(vector, count=last.count)
        return replace(
            draft, type=vector.element if draft.opcode == "extractelement" else vector, operands=operands
        )

    def _phi(self, draft: ir.Instruction) -> ir.Instruction:
        type, operands, labels = self.type(), [], []
        while self.tokens.accept("[") or self.tokens.accept(",", "["):
            operands.append(self.operand(type))
            self.tokens.expect(",")
            labels.append(self.tokens.name("%"))
            self.tokens.expect("]")
        return replace(draft, type=type, operands=tuple(operands), labels=tuple(labels))

    def _call(self, draft: ir.Instruction) -> ir.Instruction:
        tokens = self.tokens
        self.skip_to_type()
        type = self.type()
        if tokens.peek() == "(":  # the signature of a variadic function
            tokens.skip()
        callee = self._assembly() if tokens.accept("asm") else self.operand(POINTER)
        tokens.expect("(")
        arguments = dict(enumerate(tokens.separated(self._argument, ")"), start=1))
        return replace(
            draft,
            type=type,
            operands=(callee, *(operand for operand, _ in arguments.values())),
            alignments={place: each.alignment for place, (_, each) in arguments.items()},
            by_value={place: each.by_value for place, (_, each) in arguments.items() if each.by_value},
        )

    def _assembly(self) -> ir.Assembly:
        self.tokens.words(("sideeffect", "alignstack", "inteldialect", "unwind"))
        text = unquoted(self.tokens.take())
        self.tokens.expect(",")
        return ir.Assembly(POINTER, text, unquoted(self.tokens.take()))

    def _argument(self) -> tuple[ir.Operand, Attributes]:
        if self.tokens.accept("metadata"):
            while self.tokens.peek() not in (",", ")"):
                self.tokens.skip()
            return ir.Constant(VOID, "undefined"), Attributes(1, None)
        type, attributes = self.type(), self.attributes()
        return self.operand(type), attributes

    def _declare(self, draft: ir.Instruction) -> ir.Instruction:
        """The debug record that marks where a variable of the source comes to life."""
        self.tokens.expect("(")
        address = self.typed()
        self.tokens.expect(",")
        variable = self.tokens.integer("!")
        self.tokens.expect(",")
        self.tokens.expect("!DIExpression")
        self.tokens.skip()
        self.tokens.expect(",")
        location = self.tokens.integer("!")
        return replace(draft, opcode="declare", operands=(address,), variable=variable, location=location)

    def _label(self) -> str:
        self.tokens.expect("label")
        return self.tokens.name("%")

    def _br(self, draft: ir.Instruction) -> ir.Instruction:
        if self.tokens.peek() == "label":
            return replace(draft, labels=(self._label(),))
        condition, labels = self.typed(), []
        for _ in range(2):
            self.tokens.expect(",")
            labels.append(self._label())
        return replace(draft, operands=(condition,), labels=tuple(labels))

    def _switch(self, draft: ir.Instruction) -> ir.Instruction:
        """The first label is the default's, and each other goes with the operand at its place."""
        operands, labels = [], []
        while not self.tokens.accept("]"):
            operands.append(self.typed())
            self.tokens.expect(",")
            labels.append(self._label())
            self.tokens.accept("[")
        if not operands:
            self.tokens.fail("a selector, before this")
        return replace(draft, operands=tuple(operands), labels=tuple(labels))

    def _ret(self, draft: ir.Instruction) -> ir.Instruction:
        return draft if self.tokens.accept("void") else self._unary(draft)


_PARSERS: dict[str, Callable[[LineParser, ir.Instruction], ir.Instruction]] = {
    **dict.fromkeys(INTEGER_OPERATIONS | FLOAT_OPERATIONS, LineParser._binary),
    **dict.fromkeys(CASTS, LineParser._cast),
    **dict.fromkeys(("fneg", "freeze"), LineParser._unary),
    **dict.fromkeys(("icmp", "fcmp"), LineParser._comparison),
    **dict.fromkeys(("extractvalue", "insertvalue"), LineParser._member_access),
    **dict.fromkeys(("extractelement", "insertelement", "shufflevector"), LineParser._lane_access),
    "select": LineParser._select,
    "alloca": LineParser._alloca,
    "load": LineParser._load,
    "store": LineParser._store,
    "atomicrmw": LineParser._atomicrmw,
    "cmpxchg": LineParser._cmpxchg,
    "getelementptr": LineParser._getelementptr,
    "phi": LineParser._phi,
    "call": LineParser._call,
    "#dbg_declare": LineParser._declare,
    "br": LineParser._br,
    "switch": LineParser._switch,
    "ret": LineParser._ret,
}
