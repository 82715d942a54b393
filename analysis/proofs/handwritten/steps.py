"""Walks over a kernel file's steps, and lists its accesses and its arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from inbounds.analysis.proofs.access import INDEX_TYPES, Access, Obligation, guard_operations, operations
from inbounds.analysis.proofs.domains import Footprint
from inbounds.analysis.proofs.handwritten.document import Entry
from inbounds.analysis.proofs.handwritten.model import THREAD_NAMES, Buffer, Loaded, Touch
from inbounds.analysis.proofs.handwritten.scope import Scope, name_of
from inbounds.indexing.domain import Domain, Guard
from inbounds.indexing.errors import LimitError, MapError
from inbounds.indexing.expr import ONE, ZERO, Expr, as_expr, ceildiv, maximum, variable
from inbounds.indexing.syntax import Node

MAX_STEPS = 1000
MAX_DEPTH = 16

_ACTIONS = ("read", "write", "atomic")
_Fields = Mapping[str, Entry]


@dataclass
class Steps:
    buffers: Mapping[str, Buffer]
    host: Scope  # knows only the sizes
    index_type: str
    touches: list[Touch] = field(default_factory=list)
    arithmetic: list[Obligation] = field(default_factory=list)
    loads: dict[str, Loaded] = field(default_factory=dict)  # by the name of the variable
    _phase: Expr = ZERO
    _varying: set[str] = field(default_factory=lambda: set(THREAD_NAMES))  # may differ within a block
    _count: int = 0

    def read(self, entry: Entry, scope: Scope, depth: int = 0) -> None:
        for step in entry.of(list):
            self._count += 1
            if self._count > MAX_STEPS or depth > MAX_DEPTH:
                raise LimitError(f"a kernel may have {MAX_STEPS} steps, nested {MAX_DEPTH} deep", step.span)
            kind = next((key for key in step.of(dict) if key in _KINDS), None)
            if kind is None:
                step.fields(
                    optional=[
                        *_KINDS,
                        *(key for _, *keys in _KINDS.values() for some in keys for key in some),
                    ]
                )
                raise step.error(f"must each have one of the keys {', '.join(_KINDS)}")
            reader, required, optional = _KINDS[kind]
            scope = reader(self, step.fields((kind, *required), optional), scope, depth)

    def _let(self, fields: _Fields, scope: Scope, depth: int) -> Scope:
        name = scope.new_name(fields["let"].of(str), fields["let"].span)
        node = scope.expression(fields["value"])
        self._computes([node], scope.domain, fields)
        return scope.naming(name, node.value)

    def _if(self, fields: _Fields, scope: Scope, depth: int) -> Scope:
        phase = self._phase
        self.read(fields["steps"], self._guarded(fields["if"], scope, fields), depth + 1)
        if self._phase is not phase:
            raise fields["if"].error("holds a barrier, which every thread of a block must reach")
        return scope

    def _for(self, fields: _Fields, scope: Scope, depth: int) -> Scope:
        name = scope.new_name(fields["for"].of(str), fields["for"].span)
        nodes = {key: scope.expression(fields[key]) for key in ("start", "stop", "step") if key in fields}
        self._computes(nodes.values(), scope.domain, fields)
        ends = {"start": ZERO, "step": ONE} | {key: node.value for key, node in nodes.items()}
        start, stop, step = ends["start"], ends["stop"], ends["step"]
        if not scope.domain.is_nonnegative(step - 1):
            raise fields["step"].error("must be at least 1")
        counter = f"turn of {name}"
        turn, turns = variable(counter), scope.domain.simplify(maximum(ceildiv(stop - start, step), 0))
        if step.as_int is None:  # a product is easier to reason about than a quotient by a size
            inner = scope.declaring(counter, 0, stop - start - 1).where(
                [Guard.of(start + turn * step, None, stop - 1)]
            )
        else:
            inner = scope.declaring(counter, 0, (stop - start - 1) // step)
        value = start + turn * step
        inner = Scope(inner.domain, {**scope.values, name: value})
        span = nodes.get("step", nodes["stop"]).span
        self.arithmetic.append(Obligation.fits(span, value + step, inner.domain, self._type(fields)))

        before, first = self._phase, len(self.touches)
        self.read(fields["steps"], inner, depth + 1)
        barriers = self._phase - before  # in one turn
        if barriers is not ZERO and not self._varying.isdisjoint(turns.variables):
            raise fields["for"].error(
                "holds a barrier, but the threads of a block may turn it unequally often"
            )
        if (
            counter in barriers.variables
            or not barriers.variables <= scope.domain.names | self.host.values.keys()
        ):
            raise fields["for"].error("must pass as many barriers in each turn")
        self.touches[first:] = [
            replace(each, phase=each.phase + turn * barriers) for each in self.touches[first:]
        ]
        self._phase = before + turns * barriers
        return scope

    def _barrier(self, fields: _Fields, scope: Scope, depth: int) -> Scope:
        fields["barrier"].choice(["block"])
        self._phase += 1
        return scope

    def _access(self, fields: _Fields, scope: Scope, depth: int) -> Scope:
        action = next(key for key in _ACTIONS if key in fields)
        buffer = self.buffers[fields[action].choice(self.buffers)]
        inner = self._guarded(fields["guard"], scope, fields) if "guard" in fields else scope
        nodes = inner.expressions(fields["index"])
        if len(nodes) != len(buffer.shape):
            message = (
                f"{buffer.name} has rank {len(buffer.shape)}, but the index has {len(nodes)} coordinate(s)"
            )
            raise MapError(message, fields["index"].span)
        self._computes(nodes, inner.domain, fields)
        place = tuple(node.value for node in nodes)
        footprint = Footprint(inner.domain, (), place, frozenset(self.host.values))
        subject = f"{action} of {buffer.name} on line {fields[action].span.line}"
        access = Access(subject, footprint, tuple(node.span for node in nodes), buffer.shape)
        loads = tuple(self.loads[name] for name in inner.domain.ranges if name in self.loads)
        self.touches.append(Touch(action, buffer, access, self._phase, loads, scope.values))
        if "as" in fields:
            return self._load(fields, scope, buffer, place)
        for key in fields.keys() & {"range", "distinct"}:
            raise fields[key].error("describes the value that `as` names")
        return scope

    def _load(self, fields: _Fields, scope: Scope, buffer: Buffer, address: tuple[Expr, ...]) -> Scope:
        name = scope.new_name(fields["as"].of(str), fields["as"].span)
        if name in self.loads:
            raise fields["as"].error(
                f"names {name} a second time; each value that is read needs its own name"
            )
        if "guard" in fields:
            raise fields["guard"].error(f"would leave {name} without a value; put the read inside an `if`")
        ends, assumptions = list(map(as_expr, INDEX_TYPES[self._type(fields)])), []
        if "range" in fields:
            ends = [node.value for node in self.host.expressions(fields["range"])]
            if len(ends) != 2:
                raise fields["range"].error("must be the least and the greatest value")
            assumptions.append(f"what {buffer.name} holds is in [{ends[0]}, {ends[1]}]")
        is_distinct = "distinct" in fields and fields["distinct"].of(bool)
        assumptions += [f"no two elements of {buffer.name} are equal"] * is_distinct
        self.loads[name] = Loaded(name, buffer, address, is_distinct, tuple(assumptions))
        if any(not self._varying.isdisjoint(each.variables) for each in address):
            self._varying.add(name)
        return scope.declaring(name, *ends)

    def _guarded(self, entry: Entry, scope: Scope, fields: _Fields) -> Scope:
        tests = scope.tests(entry)
        self.arithmetic += guard_operations(scope.domain, tests, self._type(fields))
        self._reads_leaves([node for nodes in tests for node in nodes], scope.domain, fields)
        return scope.where(tests.values())

    def _computes(self, nodes: Iterable[Node], domain: Domain, fields: _Fields) -> None:
        roots = list(nodes)
        self._reads_leaves(roots, domain, fields)
        self.arithmetic += operations(roots, domain, self._type(fields))

    def _reads_leaves(self, roots: Iterable[Node], domain: Domain, fields: _Fields) -> None:
        """Numbers must fit, and names, which may come from a step of a wider type. Bare sizes need not."""
        nodes = [node for root in roots for node in root.walk()]
        negated = {node.operands[0]: node for node in nodes if node.operator == "neg"}
        for node in nodes:
            if node.operator == "number" or (
                node.operator == "name" and name_of(node) not in self.host.values
            ):
                leaf = negated.get(node, node) if node.operator == "number" else node
                self.arithmetic.append(Obligation.fits(leaf.span, leaf.value, domain, self._type(fields)))

    def _type(self, fields: _Fields) -> str:
        return fields["type"].choice(INDEX_TYPES) if "type" in fields else self.index_type


def without_idle_loads(touch: Touch) -> Touch:
    """A value that was read and makes no difference must not make an access depend on data."""
    footprint, loads = touch.access.footprint, {load.name: load for load in touch.loads}
    domain = footprint.domain
    needed = set(touch.phase.variables).union(*[each.variables for each in footprint.place])
    needed.update(*[guard.variables for guard in domain.guards])
    for name, (low, high) in reversed(list(domain.ranges.items())):
        needed |= low.variables | high.variables
        if name in needed and name in loads:
            needed.update(*[each.variables for each in loads[name].address])
    ranges = {name: ends for name, ends in domain.ranges.items() if name in needed or name not in loads}
    access = replace(touch.access, footprint=replace(footprint, domain=Domain(ranges, domain.guards)))
    return replace(touch, access=access, loads=tuple(load for load in touch.loads if load.name in needed))


# For each kind of step: what reads it, the keys that it needs, and those that it may have.
_KINDS: Mapping[
    str, tuple[Callable[[Steps, _Fields, Scope, int], Scope], tuple[str, ...], tuple[str, ...]]
] = {
    "let": (Steps._let, ("value",), ("type",)),
    "if": (Steps._if, ("steps",), ("type",)),
    "for": (Steps._for, ("stop", "steps"), ("start", "step", "type")),
    "barrier": (Steps._barrier, (), ()),
    "read": (Steps._access, ("index",), ("guard", "type", "as", "range", "distinct")),
    "write": (Steps._access, ("index",), ("guard", "type")),
    "atomic": (Steps._access, ("index",), ("guard", "type")),
}
