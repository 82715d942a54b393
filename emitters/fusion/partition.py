"""The fusion planner: decides which arrays are written to memory, and which kernel computes each node.

Nodes are visited users first, so a node knows every kernel and every index at which it is wanted. It is
fused into them all, joins the first of them as one more output, or starts a group of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.opcodes import ELEMENTWISE
from inbounds.analysis.hlo.sizes import Dimension, domain_of, expected, expr_of
from inbounds.analysis.hlo.types import leaves
from inbounds.emitters.elements.arithmetic import scalar
from inbounds.emitters.elements.movement import rearranged
from inbounds.emitters.fusion import costs, pools
from inbounds.emitters.fusion.dots import TiledDot
from inbounds.emitters.fusion.flatten import CONTROL_FLOW, Graph
from inbounds.emitters.fusion.fold_shape import FoldShape
from inbounds.emitters.fusion.group import Group, Kind
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import Expr, atoms_of, delinearize, linearize, variable

# These bound a kernel's code, so that it never grows exponentially, nor the emitter's recursion deep.
_MOST_NODES = 400
_MOST_INDICES = 12
_DEEPEST = 24
_MOST_ATOMS = 48
_FREE_NODES = 3  # a producer this small is never worth a kernel
_MOST_ROOTS = 32
_MOST_INPUTS = 400  # with its roots and scratch, a kernel then stays under CUDA's limit of 512 arguments
_SIBLING_WINDOW = 8
_GIVEN_FUSION_BIAS = 8  # a fusion of the input is cut only if that is this many times cheaper
_ELEMENT, _IN_ROW = "element_0", "column_0"  # no size has such a name
_X, _COLUMN = variable(_ELEMENT), variable(_IN_ROW)


@dataclass(eq=False)
class _Open:
    """A group that is still taking nodes. `element` and `row` are the linear indices that its threads own."""

    group: Group
    number: int  # a later group runs earlier
    domain: Domain
    element: tuple[Dimension, Expr] | None = None  # with the size of the arrays that it indexes
    row: tuple[Dimension, Expr] | None = None
    nodes: int = 0
    wanted: set[Instruction] = field(default_factory=set)  # what it reads, or has yet to fuse
    sources: set[Instruction] = field(default_factory=set)

    def is_short_of_arguments(self, node: Instruction) -> bool:
        """Whether fusing the node could make it read more arrays than it may."""
        added = len(set(node.operands) - self.wanted) - (node in self.wanted)
        return added > 0 and len(self.wanted) + added > _MOST_INPUTS


@dataclass(frozen=True, slots=True)
class _Use:
    """A kernel that wants a node, and where: at a point, or at some index that is known only to differ."""

    user: _Open
    index: tuple[Expr, ...] | Hashable


@dataclass(slots=True)
class _Demand:
    evaluations: float = 0
    depth: int = 0


def partition(graph: Graph, dots: Sequence[TiledDot] = (), stored: Sequence[Instruction] = ()) -> list[Group]:
    """The groups, in an order in which they can run. The `stored` nodes are among their roots."""
    return _Partitioner(graph, dots, stored).run()


def is_given(node: Instruction) -> bool:
    """Whether the node is in memory from the start."""
    return node.opcode == "parameter" or (node.opcode == "constant" and scalar(node) is None)


def _is_reshaped_parameter(node: Instruction) -> bool:
    source = node
    while source.opcode == "reshape":
        source = source.operands[0]
    return source is not node and source.opcode == "parameter"


class _Partitioner:
    def __init__(self, graph: Graph, dots: Sequence[TiledDot], asked_for: Sequence[Instruction]) -> None:
        self.graph, self.dots = graph, {each.root: each for each in dots}
        self.opened: list[_Open] = []
        self.sizes = domain_of(
            each for node in graph.nodes for leaf in leaves(node.shape) for each in leaf.extents
        )
        self.uses: defaultdict[Instruction, dict[_Use, _Demand]] = defaultdict(dict)
        self.required = dict.fromkeys(asked_for, "its columns are totalled in the same pass")
        self.required |= dict.fromkeys(graph.given_roots, "it ends a fusion of the input")
        self.required |= dict.fromkeys(graph.results, "it is a result")
        for each in dots:
            self.required |= dict.fromkeys(each.reads, f"tiles of {each.dot.name} are not traced through it")
        stored = {*self.required, *self.dots}
        for node in graph.nodes:
            if pools.is_choice(node):
                self.required[node.operands[0]] = "each window makes its choice once"
                stored.update(node.operands)
            if self._is_step(node):
                self.required |= dict.fromkeys(node.operands, f"{node.name} reads it from memory")
                stored.update(node.operands)
            if (
                is_given(node)
                or self._is_step(node)
                or node.opcode in ("scatter", "scan", "sort-ids")
                or FoldShape.shared_by_threads(node)
            ):
                stored.update(graph.outputs(node))
        self.gathered = {node.operands[0] for node in graph.nodes if node.opcode == "gather"}
        self.costs = costs.estimate(graph, stored)

    def run(self) -> list[Group]:
        for node in reversed(self.graph.nodes):
            if node.opcode != "get-tuple-element":
                self._place(node)
        return [each.group for each in reversed(self.opened)]

    def _is_step(self, node: Instruction) -> bool:
        return node in self.graph.opaque or node.opcode in CONTROL_FLOW

    def _place(self, node: Instruction) -> None:
        outputs = self.graph.outputs(node)
        wanted = [each for each in outputs if each in self.uses or each in self.required]
        uses = {use: demand for each in wanted for use, demand in self.uses[each].items()}
        if is_given(node):
            self._read_from_memory(wanted, None)
        elif self._is_step(node):
            step = self._open(Kind.STEP, node, "it has no kernel")
            step.group.roots += outputs
            for operand in node.operands:
                self._want(operand, _Use(step, object()), 0, 0)
            self._read_from_memory(wanted, None)
        elif not wanted:
            return
        elif all(leaf.is_empty for leaf in leaves(node.shape)):
            self._open(Kind.LOOP, node, "it is empty").group.roots += wanted
            self._read_from_memory(wanted, None)
        elif node in self.dots:
            self._multiply(self.dots[node])
        elif node.opcode == "scatter" and (host := self._epilogue_of(node, uses)):
            self._scatter_into(host, node)
        elif node.opcode == "scatter":
            self._overwrite(Kind.SCATTER, node, "a scatter writes where its indices say")
        elif node.opcode == "scan":
            self._alone(Kind.SCAN, node, wanted, "a scan's threads work together, in an order of their own")
        elif node.opcode == "sort-ids":
            self._alone(Kind.SORT, node, wanted, "a sort moves elements between threads")
        else:
            self._place_computed(node, wanted, uses)

    def _place_computed(
        self, node: Instruction, wanted: list[Instruction], uses: dict[_Use, _Demand]
    ) -> None:
        shape = FoldShape.shared_by_threads(node)
        cut = next((self.required[each] for each in wanted if each in self.required), None)
        cut = cut or self._why_cut(node, uses)
        if not cut and not shape:
            self._fuse(node, uses)
            return
        if (
            node.opcode == "dynamic-update-slice"
            and 2 * node.operands[1].array.expected_size <= node.array.expected_size
        ):
            self._overwrite(Kind.UPDATE, node, cut or "")
            return
        host = self._host(node, uses, shape)
        if host is None:
            host = self._open(Kind.LOOP, node, cut or "its threads work together, in an order of their own")
        size = leaves(node.shape)[0].count
        if shape:
            self._share_fold(host, node, shape)
        else:
            owned = next(index for count, index in filter(None, (host.element, host.row)) if count == size)
            self._fuse(node, {_Use(host, self._point(host, owned, node)): _Demand(expected(size))})
        elsewhere = [e for e in wanted if e in self.required or any(u.user is not host for u in self.uses[e])]
        host.group.roots += elsewhere
        host.sources |= self.costs[node].inputs
        self._read_from_memory(elsewhere, host)

    def _why_cut(self, node: Instruction, uses: dict[_Use, _Demand]) -> str | None:
        cost, users = self.costs[node], {use.user for use in uses}
        if any(user.is_short_of_arguments(node) for user in users):
            return "the kernel that reads it would have too many arguments"
        if cost.nodes > _FREE_NODES:
            if len(uses) > _MOST_INDICES:
                return f"it is read at {len(uses)} different indices"
            if any(user.nodes > _MOST_NODES for user in users) or any(
                d.depth > _DEEPEST for d in uses.values()
            ):
                return "the kernel that reads it is full"
            if any(isinstance(u.index, tuple) and len(atoms_of(u.index)) > _MOST_ATOMS for u in uses):
                return "the index at which it is read has grown too long"
        if len(users) == 1 and self._follows_a_row(node, uses, *users):
            return None
        evaluations = sum(demand.evaluations for demand in uses.values())
        fused = costs.bytes_to_recompute(node, cost, evaluations, len(users))
        if node in self.gathered:
            fused += costs.bytes_to_gather_again(node, cost, evaluations)
        stored = costs.bytes_to_store(node, len(users))
        if fused > stored * (_GIVEN_FUSION_BIAS if node in self.graph.given_fusion else 1):
            return f"storing it costs about {stored:,.0f} bytes of traffic, and recomputing it {fused:,.0f}"
        return None

    def _follows_a_row(self, node: Instruction, uses: dict[_Use, _Demand], user: _Open) -> bool:
        """Whether the node only carries a row's total back to the row, so that a thread computes it once."""
        folds = (
            each.operands[0] if each.opcode == "get-tuple-element" else each
            for each in self.costs[node].inputs
        )
        shapes = filter(None, map(FoldShape.shared_by_threads, folds))
        return any(shape.keeps_rows and self._can_host(user, node, uses, shape) for shape in shapes)

    def _host(self, node: Instruction, uses: dict[_Use, _Demand], shape: FoldShape | None) -> _Open | None:
        """A group that runs before all the node's other users, and whose threads own what they need of it."""
        given, inputs = self.graph.given_fusion, self.costs[node].inputs
        users = sorted((use.user for use in uses), key=lambda user: user.number)[-1:]
        start = max(len(self.opened) - _SIBLING_WINDOW, users[0].number + 1 if users else 0)
        siblings = [each for each in self.opened[start:] if any(a.array.rank for a in inputs & each.sources)]
        hosts = (each for each in users + siblings if given.get(node) == given.get(each.group.head))
        return next((host for host in hosts if self._can_host(host, node, uses, shape)), None)

    def _can_host(
        self, host: _Open, node: Instruction, uses: dict[_Use, _Demand], shape: FoldShape | None
    ) -> bool:
        group, array = host.group, leaves(node.shape)[0]
        if host.nodes > _MOST_NODES or len(group.roots) >= _MOST_ROOTS or host.is_short_of_arguments(node):
            return False
        own = [(use.index, demand) for use, demand in uses.items() if use.user is host]
        if any(not isinstance(index, tuple) or demand.depth > _DEEPEST for index, demand in own):
            return False
        linear = {host.domain.simplify(linearize(i, array.exprs)) for i, _ in own if isinstance(i, tuple)}
        owned = [self._row_for(host, shape)] if shape else [host.element, host.row]
        return any(each and each[0] == array.count and linear <= {each[1]} for each in owned)

    def _row_for(self, host: _Open, shape: FoldShape) -> tuple[Dimension, Expr] | None:
        """The row that the host's threads would own, if they computed a fold of this shape."""
        if host.group.kind is Kind.REDUCTION:
            same = shape.keeps_rows and shape == FoldShape.shared_by_threads(host.group.folds[0])
            return host.row if same else None
        if host.element and host.element[0] == shape.rows:
            return host.element
        if host.element and shape.keeps_rows and host.element[0] == shape.rows * shape.columns:
            return shape.rows, host.domain.simplify(_X // expr_of(shape.columns))
        return None

    def _share_fold(self, host: _Open, node: Instruction, shape: FoldShape) -> None:
        if host.group.kind is Kind.LOOP:
            host.row, host.group.kind = self._row_for(host, shape), Kind.REDUCTION
            if host.row == host.element:
                host.domain = host.domain.with_variable(_IN_ROW, 0, expr_of(shape.columns) - 1)
                each = (
                    shape.rows * shape.columns,
                    host.domain.simplify(_X * expr_of(shape.columns) + _COLUMN),
                )
                host.element = each if shape.keeps_rows else None
        host.group.folds.append(node)
        host.group.members[node] = None
        for number, operand in enumerate(node.operands):
            index = (
                self._point(host, host.element[1], operand)
                if host.element and operand.array.rank
                else object()
            )
            self._want(
                operand, _Use(host, index), expected(shape.rows) * costs.reads_per_element(node, number), 1
            )

    def _multiply(self, tiled: TiledDot) -> None:
        host = self._open(Kind.DOT, tiled.root, f"it is the last that the tiles of {tiled.dot.name} reach")
        host.group.roots.append(tiled.root)
        host.group.folds.append(tiled.dot)
        host.group.members.update(dict.fromkeys(reversed(tiled.members)))
        for node in tiled.reads:
            self._want(node, _Use(host, object()), node.array.size, 1)
        self._read_from_memory([tiled.root], None)

    def _epilogue_of(self, node: Instruction, uses: dict[_Use, _Demand]) -> _Open | None:
        """A loop that is a scatter's only user, and needs each of its elements just in its own place.
        A scatter into an existing array is left alone, since it may be done in place."""
        host, *others = {use.user for use in uses} or [None]
        if not host or others or node in self.required or node in self.graph.parts:
            return None
        computes = any(member.opcode != "reshape" for member in host.group.members)
        is_fresh = node.operands[0].opcode == "broadcast"
        fits = host.group.kind is Kind.LOOP and self._can_host(host, node, uses, None)
        return host if computes and is_fresh and fits else None

    def _scatter_into(self, host: _Open, node: Instruction) -> None:
        host.group.kind, host.element = Kind.SCATTER, None
        host.group.folds.append(node)
        host.group.members[node] = None
        for operand in node.operands:
            self._want(operand, _Use(host, object()), operand.array.expected_size, 1)

    def _overwrite(self, kind: Kind, node: Instruction, cut: str) -> None:
        """Starts a group that fills its outputs from the first operands, and then writes part of them."""
        outputs = self.graph.outputs(node)
        targets = node.operands[: len(outputs)]
        for number, operand in enumerate(node.operands):
            if number >= len(targets) and self.costs[operand].inputs.intersection(targets):
                self.required.setdefault(operand, f"it reads what {node.name} overwrites")
            elif number < len(targets) and _is_reshaped_parameter(operand):
                self.required.setdefault(operand, f"{node.name} may then update it in place")
        self._alone(kind, node, outputs, cut)

    def _alone(self, kind: Kind, node: Instruction, outputs: Sequence[Instruction], cut: str) -> None:
        """Starts a group that fuses the node's producers, and none of its users."""
        host = self._open(kind, node, cut)
        host.group.roots += outputs
        host.group.members[node] = None
        for operand in node.operands:
            self._want(operand, _Use(host, object()), operand.array.expected_size, 1)
        self._read_from_memory(outputs, None)

    def _fuse(self, node: Instruction, uses: dict[_Use, _Demand]) -> None:
        for use, demand in uses.items():
            use.user.nodes += 1 + len(node.operands) // 2
            use.user.group.members[node] = None
            use.user.wanted.discard(node)
            depth = demand.depth + (node.opcode not in ELEMENTWISE)
            for number, operand in enumerate(node.operands):
                evaluations = demand.evaluations * costs.reads_per_element(node, number)
                self._want(operand, _Use(use.user, self._index_of(node, operand, use)), evaluations, depth)

    def _index_of(self, node: Instruction, operand: Instruction, use: _Use) -> Hashable:
        if not operand.array.rank:
            return ()
        if node.opcode in ELEMENTWISE or node.opcode == "map":
            return use.index
        if isinstance(use.index, tuple) and (point := rearranged(node, use.index)):
            return tuple(map(use.user.domain.simplify, point))
        return object()

    def _want(self, node: Instruction, use: _Use, evaluations: float, depth: int) -> None:
        use.user.wanted.add(node)
        demand = self.uses[node].setdefault(use, _Demand())
        demand.evaluations, demand.depth = max(demand.evaluations, evaluations), max(demand.depth, depth)

    def _point(self, host: _Open, linear: Expr, node: Instruction) -> tuple[Expr, ...]:
        return tuple(map(host.domain.simplify, delinearize(linear, leaves(node.shape)[0].exprs)))

    def _open(self, kind: Kind, head: Instruction, cut: str) -> _Open:
        size = leaves(head.shape)[0].count if kind is Kind.LOOP else 0
        domain = self.sizes.with_variable(_ELEMENT, 0, expr_of(size or 1) - 1)
        opened = _Open(
            Group(kind, head, cut), len(self.opened), domain, (size, domain.simplify(_X)) if size else None
        )
        self.opened.append(opened)
        return opened

    def _read_from_memory(self, arrays: Sequence[Instruction], writer: _Open | None) -> None:
        for array in arrays:
            for use in self.uses[array]:
                if use.user is not writer:
                    use.user.group.inputs[array] = None
