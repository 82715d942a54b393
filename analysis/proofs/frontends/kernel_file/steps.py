"""A kernel file's steps as statements."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from inbounds.analysis.proofs.frontends.kernel_file import arithmetic
from inbounds.analysis.proofs.frontends.kernel_file.document import Entry
from inbounds.analysis.proofs.frontends.kernel_file.scope import Scope, Test, name_of
from inbounds.analysis.proofs.model import statements as s
from inbounds.analysis.proofs.model.buffers import Buffer
from inbounds.analysis.proofs.model.kernel import THREAD_IDS
from inbounds.analysis.proofs.model.machine import S32, S64, U32, IntType, exact
from inbounds.analysis.proofs.model.terms import FALSE, ONE, ZERO, Term, all_of, variable, within
from inbounds.indexing import expr as e
from inbounds.indexing.domain import Guard
from inbounds.indexing.errors import LimitError, MapError
from inbounds.indexing.syntax import DIVISIONS, Node

MAX_STEPS = 1000
MAX_DEPTH = 16
INDEX_TYPES = {str(each): each for each in (S32, U32, S64)}
# Two kinds of `Require` that make notes, and no claims.
UNREACHED, ROUNDS_AS_C = "unreached", "rounds as C"

_EFFECTS = {"read": s.Effect.READ, "write": s.Effect.WRITE, "atomic": s.Effect.ATOMIC_UPDATE}
_Fields = Mapping[str, Entry]


@dataclass
class Steps:
    buffers: Mapping[str, Buffer]
    host: Scope  # knows only the sizes
    index_type: IntType
    _body: list[s.Statement] = field(default_factory=list)
    _loads: set[str] = field(default_factory=set)
    _varying: set[str] = field(default_factory=lambda: {each.label for each in THREAD_IDS})  # within a block
    _barriers: int = 0
    _count: int = 0

    def read(self, entry: Entry, scope: Scope, depth: int = 0) -> s.Body:
        outer, self._body = self._body, []
        for step in entry.of(list):
            self._count += 1
            if self._count > MAX_STEPS or depth > MAX_DEPTH:
                raise LimitError(f"a kernel may have {MAX_STEPS} steps, nested {MAX_DEPTH} deep", step.span)
            kind = next((key for key in step.of(dict) if key in _KINDS), None)
            if kind is None:
                others = [key for _, *keys in _KINDS.values() for some in keys for key in some]
                step.fields(optional=[*_KINDS, *others])
                raise step.error(f"must each have one of the keys {', '.join(_KINDS)}")
            reader, required, optional = _KINDS[kind]
            scope = reader(self, step.fields((kind, *required), optional), scope, depth)
        body, self._body = tuple(self._body), outer
        return body

    def _let(self, fields: _Fields, scope: Scope, depth: int) -> Scope:
        name = scope.new_name(fields["let"].of(str), fields["let"].span)
        node = scope.expression(fields["value"])
        self._body.append(s.Let(variable(name), arithmetic.term(node), span=node.span))
        self._computed([node], fields)
        return scope.naming(name, node.value)

    def _if(self, fields: _Fields, scope: Scope, depth: int) -> Scope:
        barriers = self._barriers
        test, inner = self._guard(fields["if"], scope, fields)
        self._body.append(s.If(test, self.read(fields["steps"], inner, depth + 1), span=fields["if"].span))
        if self._barriers != barriers:
            raise fields["if"].error("holds a barrier, which every thread of a block must reach")
        return scope

    def _for(self, fields: _Fields, scope: Scope, depth: int) -> Scope:
        name = scope.new_name(fields["for"].of(str), fields["for"].span)
        nodes = {key: scope.expression(fields[key]) for key in ("start", "stop", "step") if key in fields}
        ends = {"start": ZERO, "step": ONE} | dict(
            zip(nodes, self._computed(nodes.values(), fields), strict=True)
        )
        exprs = {"start": e.ZERO, "step": e.ONE} | {key: node.value for key, node in nodes.items()}
        start, stop, step = exprs["start"], exprs["stop"], exprs["step"]
        if not scope.domain.is_nonnegative(step - 1):
            raise fields["step"].error("must be at least 1")
        counter, barriers = f"iteration of {name}", self._barriers
        index = start + e.variable(counter) * step
        inner = scope.declaring(counter, 0, (stop - start - 1) // (step.as_int or 1))
        inner = Scope(inner.where([Guard.of(index, None, stop - 1)]).domain, {**scope.values, name: index})
        body, span = self.read(fields["steps"], inner, depth + 1), nodes.get("step", nodes["stop"]).span
        self._body.append(
            s.For(
                variable(name), ends["start"], ends["stop"], body, ends["step"], self._type(fields), span=span
            )
        )
        if self._barriers != barriers:
            count = scope.domain.simplify(e.maximum(e.ceildiv(stop - start, step), 0))
            if not self._varying.isdisjoint(count.variables):
                raise fields["for"].error(
                    "holds a barrier, but the threads of a block may run it unequally often"
                )
        return scope

    def _barrier(self, fields: _Fields, scope: Scope, depth: int) -> Scope:
        fields["barrier"].choice(["block"])
        self._barriers += 1
        self._body.append(s.Barrier(span=fields["barrier"].span))
        return scope

    def _access(self, fields: _Fields, scope: Scope, depth: int) -> Scope:
        action = next(key for key in _EFFECTS if key in fields)
        buffer = self.buffers[fields[action].choice(self.buffers)]
        test, inner = self._guard(fields["guard"], scope, fields) if "guard" in fields else (all_of(), scope)
        nodes, span = inner.expressions(fields["index"]), fields["index"].span
        if len(nodes) != len(buffer.shape):
            message = (
                f"{buffer.name} has rank {len(buffer.shape)}, but the index has {len(nodes)} coordinate(s)"
            )
            raise MapError(message, span)
        outer, self._body = self._body, []
        point, parts, promise = self._computed(nodes, fields), tuple[s.Part, ...](), list[s.Statement]()
        if "as" in fields:
            scope, part, promise = self._load(fields, scope, buffer, nodes)
            parts = (part,)
        for key in () if parts else fields.keys() & {"range", "distinct", "sorted"}:
            raise fields[key].error("describes the value that `as` names")
        spans, subject = (
            tuple(node.span for node in nodes),
            f"the {action} of {buffer.name} on line {span.line}",
        )
        access = s.Access(
            buffer,
            _EFFECTS[action],
            None,
            buffer.element_bytes,
            parts=parts,
            coordinates=point,
            coordinate_spans=spans,
            span=span,
        )
        body, self._body = (
            (*self._body, s.Require(UNREACHED, FALSE, subject, "", span=span), access, *promise),
            outer,
        )
        self._body += [s.If(test, body, span=fields["guard"].span)] if "guard" in fields else body
        return scope

    def _load(
        self, fields: _Fields, scope: Scope, buffer: Buffer, address: Sequence[Node]
    ) -> tuple[Scope, s.Part, list[s.Statement]]:
        name, type = scope.new_name(fields["as"].of(str), fields["as"].span), self._type(fields)
        if name in self._loads:
            raise fields["as"].error(
                f"names {name} a second time; each value that is read needs its own name"
            )
        if "guard" in fields:
            raise fields["guard"].error(f"would leave {name} without a value; put the read inside an `if`")
        self._loads.add(name)
        if any(not self._varying.isdisjoint(each.value.variables) for each in address):
            self._varying.add(name)
        if "range" not in fields:
            return scope.declaring(name, type.low, type.high), s.Part(variable(name), type), []
        ends = self.host.expressions(fields["range"])
        if len(ends) != 2:
            raise fields["range"].error("must be the least and the greatest value")
        low, high = (each.value for each in ends)
        promise = s.Assume(
            within(variable(name), *map(arithmetic.term, ends)),
            f"what {buffer.name} holds is in [{low}, {high}]",
        )
        return scope.declaring(name, low, high), s.Part(variable(name), type), [promise]

    def _guard(self, entry: Entry, scope: Scope, fields: _Fields) -> tuple[Term, Scope]:
        """Each comparison is computed whichever fail, unless it divides by what only they keep from 0."""
        tests, earlier, known = scope.tests(entry), list[Term](), scope.domain.is_nonnegative
        for test in tests:
            outer, self._body = self._body, []
            self._computed(test.nodes, fields)
            body, self._body = tuple(self._body), outer
            is_total = all(known(each - 1) or known(-each - 1) for each in _divisors(test))
            self._body += body if is_total else [s.If(all_of(*earlier), body)]
            earlier.append(arithmetic.condition(test))
        return all_of(*earlier), scope.where(test.guard for test in tests)

    def _computed(self, roots: Iterable[Node], fields: _Fields) -> tuple[Term, ...]:
        """Their values. Numbers must fit, and names, which a wider step may give. Bare sizes need not."""
        type, roots = self._type(fields), list(roots)

        def fits(node: Node, value: Term) -> Term:
            is_size = node.operator == "name" and name_of(node) in self.host.values
            if not is_size and node.operator not in ("min", "max"):
                checks.append(exact(value, type, node.span))
            if node.operator in ("/", "mod"):
                signs = all_of(*[arithmetic.term(each) >= 0 for each in node.operands])
                self._body.append(s.Require(ROUNDS_AS_C, signs, node.operator, "", span=node.span))
            return value

        checks: list[Term] = []
        values = tuple(arithmetic.term(root, fits) for root in roots)
        self._body.append(s.Use(tuple(checks)))
        return values

    def _type(self, fields: _Fields) -> IntType:
        return INDEX_TYPES[fields["type"].choice(INDEX_TYPES)] if "type" in fields else self.index_type


def _divisors(test: Test) -> list[e.Expr]:
    return [
        node.operands[1].value for root in test.nodes for node in root.walk() if node.operator in DIVISIONS
    ]


# For each kind of step: what reads it, the keys that it needs, and those that it may have.
_KINDS: Mapping[
    str, tuple[Callable[[Steps, _Fields, Scope, int], Scope], tuple[str, ...], tuple[str, ...]]
] = {
    "let": (Steps._let, ("value",), ("type",)),
    "if": (Steps._if, ("steps",), ("type",)),
    "for": (Steps._for, ("stop", "steps"), ("start", "step", "type")),
    "barrier": (Steps._barrier, (), ()),
    "read": (Steps._access, ("index",), ("guard", "type", "as", "range", "distinct", "sorted")),
    "write": (Steps._access, ("index",), ("guard", "type")),
    "atomic": (Steps._access, ("index",), ("guard", "type")),
}
