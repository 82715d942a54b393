"""From HLO text to a verified module."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from inbounds.analysis.hlo import limits
from inbounds.analysis.hlo.build import verified
from inbounds.analysis.hlo.module import Computation, Instruction, Module
from inbounds.analysis.hlo.opcodes import KNOWN
from inbounds.analysis.hlo.rules.draft import Draft
from inbounds.analysis.hlo.text.attributes import ANNOTATIONS, CALLEE_LISTS, CALLEES, SYNTAX
from inbounds.analysis.hlo.text.literals import read_literal
from inbounds.analysis.hlo.text.metadata import SourceTables
from inbounds.analysis.hlo.text.scanner import Scanner
from inbounds.analysis.hlo.text.shapes import ShapeReader
from inbounds.analysis.hlo.types import Shape, TupleShape, compatible
from inbounds.indexing.errors import ArgumentError, LimitError, ParseError, ShapeError, Source

_MODULE = re.compile(r"HloModule(?![\w.\-])")
_ENTRY = re.compile(r"ENTRY(?![\w.\-]|\s*+[{(])")
_ROOT = re.compile(r"ROOT(?![\w.\-]|\s*+=)")
_TABLE = re.compile(r"(?:FileNames|FunctionNames|FileLocations|StackFrames)(?![\w.\-]|\s*+[{(])")
_MEMBER = re.compile(r"#([0-9]++)")  # `%pair#1` is short for a get-tuple-element
_ROW_NUMBER = re.compile(r"[0-9]++(?!\w)")


def parse_hlo(text: str | Source) -> Module:
    """Parse and verify an HLO module. Bad input raises an `InboundsError` that says where."""
    if not isinstance(text, str | Source):
        raise ArgumentError(f"expected HLO text as a str, not {type(text).__name__}")
    source = Source(text) if isinstance(text, str) else text
    if len(source.text) > limits.MAX_CHARACTERS:
        raise LimitError(f"{source.name} is past the limit of {limits.MAX_CHARACTERS:,} characters")
    # Counting definitions as dumps write them refuses most long programs without reading them.
    _check_instruction_count(source, source.text.count(" = "))
    return _Parser(source).module()


def _check_instruction_count(source: Source, count: int) -> None:
    if count > limits.MAX_INSTRUCTIONS:
        raise LimitError(f"{source.name} is past the limit of {limits.MAX_INSTRUCTIONS:,} instructions")


class _Weight(NamedTuple):
    """What a computation would amount to with its calls inlined."""

    instructions: int
    depth: int


@dataclass(slots=True)
class _Body:
    """The part of a computation that has been read."""

    instructions: list[Instruction] = field(default_factory=list)
    named: dict[str, Instruction] = field(default_factory=dict)


class _Parser:
    def __init__(self, source: Source) -> None:
        self.scanner = Scanner(source)
        self.shapes = ShapeReader(self.scanner)
        self.tables = SourceTables()
        self.named: dict[str, Computation] = {}
        self.weights: dict[Computation, _Weight] = {}  # of every computation, in the order read
        self.instruction_count = 0

    def module(self) -> Module:
        scanner = self.scanner
        name = None
        if scanner.take(_MODULE):
            name = scanner.name("the module's name")
            self._skip_attributes()
        entry = last = None
        while last is None or not scanner.at_end:
            start = scanner.position
            if table := scanner.take(_TABLE):
                while number := scanner.take(_ROW_NUMBER):
                    self.tables.add(table[0], number[0], scanner.verbatim())
            elif not scanner.take(_ENTRY):
                last = self._computation()
            elif entry is None:
                entry = last = self._computation()
            else:
                raise scanner.error(f"{entry.name} is already the ENTRY", start)
        entry = entry or last
        return Module(name or entry.name, tuple(self.weights), entry)

    def _skip_attributes(self) -> None:
        while self.scanner.accept(","):
            self.scanner.name("an attribute")
            self.scanner.expect("=")
            self.scanner.verbatim()

    def _computation(self) -> Computation:
        scanner, start = self.scanner, self.scanner.position
        name = scanner.name("a computation")
        if name in self.named:
            raise scanner.error(f"the computation {name} is defined twice", start)
        signature = None
        if scanner.at("("):
            parameters = scanner.listed("(", self._signature_entry)
            scanner.expect("->")
            signature = TupleShape(parameters), self.shapes.read()
        place = scanner.span_from(start)
        computation = self.named[name] = self._body(name, start)
        self._skip_attributes()
        actual = TupleShape(tuple(p.shape for p in computation.parameters)), computation.root.shape
        if signature and not all(map(compatible, signature, actual)):
            raise ShapeError(
                f"the signature disagrees with the body, which is {actual[0]} -> {actual[1]}", place
            )
        return computation

    def _signature_entry(self) -> Shape:
        self.scanner.name("a parameter's name")
        self.scanner.expect(":")
        return self.shapes.read()

    def _body(self, name: str, start: int) -> Computation:
        scanner, body, root = self.scanner, _Body(), None
        enclosing = scanner.instruction
        scanner.expect("{")
        heading = scanner.span_from(start)
        while not scanner.accept("}"):
            is_root = scanner.take(_ROOT)
            instruction = self._definition(body)
            scanner.instruction = enclosing
            if is_root and root:
                raise instruction.error(ParseError, f"{root.name} is already the ROOT")
            root = instruction if is_root else root
        if not body.instructions:
            raise ParseError(f"the computation {name} has no instructions", heading)
        instructions = tuple(body.instructions)
        computation = Computation(name, instructions, root or instructions[-1], _parameters(instructions))

        callees = [self.weights[callee] for callee in computation.called]
        size = len(instructions) + sum(callee.instructions for callee in callees)
        depth = max((callee.depth + 1 for callee in callees), default=0)
        if depth > limits.MAX_CALL_DEPTH:
            raise LimitError(f"calls are nested past the limit of {limits.MAX_CALL_DEPTH} levels", heading)
        if size > limits.MAX_INLINED_INSTRUCTIONS:
            limit = f"{limits.MAX_INLINED_INSTRUCTIONS:,} instructions"
            raise LimitError(f"with its calls inlined, {name} is past the limit of {limit}", heading)
        self.weights[computation] = _Weight(size, depth)
        return computation

    def _definition(self, body: _Body) -> Instruction:
        scanner, start = self.scanner, self.scanner.position
        name = scanner.name("an instruction or '}'")
        if name in body.named:
            raise scanner.error(f"the instruction {name} is defined twice", start)
        scanner.instruction = name
        scanner.expect("=")
        shape = self.shapes.optional()
        draft = self._application(body, name, shape, scanner.name("an opcode"), start)
        while scanner.accept(","):
            self._attribute(draft)
        body.named[name] = self._add(body, verified(draft))
        return body.named[name]

    def _add(self, body: _Body, instruction: Instruction) -> Instruction:
        self.instruction_count += 1
        _check_instruction_count(self.scanner.source, self.instruction_count)
        body.instructions.append(instruction)
        return instruction

    def _application(self, body: _Body, name: str, shape: Shape | None, opcode: str, start: int) -> Draft:
        """An op and what its parentheses hold."""
        scanner = self.scanner
        draft = Draft(name, opcode, shape, (), {}, scanner.span_from(start))
        if opcode in ("parameter", "constant"):
            scanner.expect("(")
            if opcode == "parameter":
                draft.attributes["number"] = scanner.integer()
            else:
                self._fill_constant(body, draft)
            scanner.expect(")")
        else:
            draft.operands = scanner.listed("(", lambda: self._operand(body))
        draft.span = scanner.span_from(start)
        return draft

    def _fill_constant(self, body: _Body, draft: Draft) -> None:
        """Read a literal. A tuple of literals becomes a tuple of constants."""
        if not isinstance(draft.declared, TupleShape):
            draft.attributes["literal"] = read_literal(self.scanner, draft.declared_array())
            return
        parts = []
        self.scanner.expect("(")
        for index, shape in enumerate(draft.declared.parts):
            if index:
                self.scanner.expect(",")
            part = Draft(f"{draft.name}.part{index}", "constant", shape, (), {}, draft.span)
            self._fill_constant(body, part)
            parts.append(self._add(body, verified(part)))
        self.scanner.expect(")")
        draft.opcode, draft.operands = "tuple", tuple(parts)

    def _operand(self, body: _Body) -> Instruction:
        scanner, start = self.scanner, self.scanner.position
        shape = self.shapes.optional()
        word = scanner.name("an operand")
        if scanner.at("("):
            with scanner.nested():
                name = f"{scanner.instruction}.{word}{self.instruction_count}"
                return self._add(body, verified(self._application(body, name, shape, word, start)))
        operand = body.named.get(word)
        if operand is None:
            raise scanner.error(f"the operand {word} is not defined above", start)
        while member := scanner.take(_MEMBER):
            index = scanner.as_integer(member[1], member.start())
            name = f"{operand.name}#{index}"
            if name not in body.named:
                part = Draft(
                    name, "get-tuple-element", None, (operand,), {"index": index}, scanner.span_from(start)
                )
                body.named[name] = self._add(body, verified(part))
            operand = body.named[name]
        if shape is not None and not compatible(shape, operand.shape):
            raise scanner.error(f"the operand {word} is {operand.shape}, not {shape}", start, ShapeError)
        return operand

    def _attribute(self, draft: Draft) -> None:
        scanner, start = self.scanner, self.scanner.position
        name = scanner.name("an attribute")
        if name in draft.attributes:
            raise scanner.error(f"the attribute {name} is given twice", start)
        is_known = draft.opcode in KNOWN
        if is_known and not (
            name in SYNTAX or name in ANNOTATIONS or name in CALLEES or name in CALLEE_LISTS
        ):
            raise scanner.error(f"{draft.opcode} has no attribute {name}", start, ShapeError)
        scanner.expect("=")
        value: Any
        if name in CALLEES:
            value = self._callee(f"{draft.name}.{name}")
        elif name in CALLEE_LISTS:
            value = scanner.listed("{", lambda: self._callee(f"{draft.name}.{name}"))
        else:
            value = SYNTAX[name].read(scanner) if is_known and name in SYNTAX else scanner.verbatim()
        if name == "metadata" and draft.span:
            draft.span = replace(draft.span, origin=self.tables.line_of(value))
        if name not in ANNOTATIONS:
            draft.attributes[name] = value

    def _callee(self, name_if_in_place: str) -> Computation:
        scanner, start = self.scanner, self.scanner.position
        if scanner.at("{"):
            with scanner.nested():
                return self._body(name_if_in_place, start)
        name = scanner.name("a computation's name")
        if name not in self.named:
            raise scanner.error(f"the computation {name} is not defined above", start)
        return self.named[name]


def _parameters(instructions: tuple[Instruction, ...]) -> tuple[Instruction, ...]:
    found = sorted((i for i in instructions if i.opcode == "parameter"), key=lambda i: i.attributes["number"])
    for expected, parameter in enumerate(found):
        number = parameter.attributes["number"]
        if number != expected:
            problem = f"{number} is defined twice" if number < expected else f"{expected} is missing"
            raise parameter.error(ShapeError, f"parameter {problem}")
    return tuple(found)
