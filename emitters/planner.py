"""From a module to a `Plan`: runs each group's schedule, and threads buffers through control flow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from types import ModuleType

from inbounds.analysis.hlo.module import Computation, Instruction, Module
from inbounds.analysis.hlo.opcodes import ELEMENTWISE
from inbounds.analysis.hlo.size_classes import SizeClass, SizeClasses, in_class
from inbounds.analysis.hlo.sizes import NamedSize
from inbounds.analysis.hlo.types import ArrayShape, ElementType, Shape, compatible
from inbounds.analysis.kernel import ir, plan, walk
from inbounds.analysis.kernel.device import H100, Device
from inbounds.analysis.progress import tracked
from inbounds.emitters import allocation, bundles
from inbounds.emitters.builder import identifier
from inbounds.emitters.fusion import crossing, dots, rewrites
from inbounds.emitters.fusion.flatten import Graph, flatten, invariants
from inbounds.emitters.fusion.group import Group, Kind
from inbounds.emitters.fusion.partition import is_given
from inbounds.emitters.scatter import winners
from inbounds.emitters.schedules.job import BufferNames, Job, Options, Scheduled
from inbounds.indexing.errors import ArgumentError
from inbounds.indexing.expr import Expr, as_expr

# The module with the `schedule` of each. Importing them all would take longer than planning does.
_SCHEDULES: Mapping[Kind, str] = {
    Kind.LOOP: "schedules.order",
    Kind.REDUCTION: "schedules.reduction",
    Kind.DOT: "schedules.dot",
    Kind.SCATTER: "scatter.choice",
    Kind.SCAN: "schedules.scan",
    Kind.SORT: "scatter.sorted_ids",
    Kind.UPDATE: "schedules.update",
}
_START = as_expr(0)


def _module_of(kind: Kind) -> ModuleType:
    return import_module(f"{__package__}.{_SCHEDULES[kind]}")


def plan_module(
    module: Module, device: Device = H100, *, deterministic: bool = False, schedule: str | None = None,
    sizes: SizeClass | None = None, donated: Collection[int] = (), triton: bool = False, tune: bool = False,
) -> plan.Plan:  # fmt: skip
    """`sizes` is the class of calls that the plan is for, if the module has named sizes.

    `donated` numbers input arrays. Each ends up holding a result of its type and shape.
    With `triton`, dots get kernels of tiles. With `tune`, a scatter is a `Choice` of its plausible schedules.
    """
    if schedule is not None:
        _module_of(Kind.SCATTER).check_name(schedule)
    sizes = SizeClasses(module).general if sizes is None else sizes
    module = in_class(module, sizes)
    ranges = tuple(map(_launch_argument, sizes))
    free = tuple(each for each in ranges if each.low < each.high)
    planner = _Planner(Options(device, deterministic, schedule, free, triton, tune))
    graph = flatten(module.entry, is_entry=True)
    arguments = list(map(planner.buffer_for, graph.parameters))
    outer = [planner.slot(buffer) for buffer in arguments]
    gifts = {number: arguments[number] for number in _checked_donations(donated, graph)}
    planner.donated = {outer[number] for number in gifts}
    steps, computed = planner.run(graph, arguments, gifts.values())
    homes = _homes(planner, gifts, computed)
    allocations = [
        plan.Allocation("donated" if number in gifts else "parameter", _bytes(buffer))
        for number, buffer in enumerate(arguments)
    ]
    numbered, moves = list(enumerate(arguments)), []
    for number, (node, buffer) in enumerate(zip(graph.results, computed, strict=True)):
        slot, home = planner.slot(buffer), homes.get(number)
        is_home = home is not None and slot == outer[home]
        if not is_home and (
            slot in planner.donated if home is not None else slot in outer or slot in planner.constants
        ):
            buffer = planner.copied(buffer, planner.buffer_for(node), steps)
        numbered.append((len(allocations) if home is None else home, buffer))
        if home is None:
            allocations.append(plan.Allocation("result", _bytes(buffer)))
            outer.append(planner.slot(buffer))
        else:
            moves.append((buffer, arguments[home]))
    for source, target in moves:  # last, since other results may lie in the donated arrays until here
        planner.copied(source, target, steps)
    for slot, contents in planner.constants.items():
        allocations.append(plan.Allocation("constant", planner.sizes[slot], contents))
        outer.append(slot)
    places = {slot: plan.Place(number, _START) for number, slot in enumerate(outer)}
    offsets, scratch = allocation.pack(
        steps, {k: size for k, size in enumerate(planner.sizes) if k not in places}
    )
    places |= {slot: plan.Place(len(allocations), offset) for slot, offset in offsets.items()}
    if offsets:
        allocations.append(plan.Allocation("scratch", scratch))

    arrays = iter(numbered)
    parameters = tuple(_tree(each.name, each.shape, arrays) for each in module.entry.parameters)
    return plan.Plan(
        name=module.name,
        device=device,
        parameters=parameters,
        result=_tree(module.entry.root.name, module.entry.root.shape, arrays),
        allocations=tuple(allocations),
        kernels=tuple(planner.kernels),
        steps=allocation.relocated(steps, places),
        sizes=ranges,
        fusions=tuple(planner.fusions),
    )


def _launch_argument(size: NamedSize) -> ir.Size:
    holder = ElementType.U32 if size.high <= ElementType.U32.limits[1] else ElementType.S64
    return ir.Size(ir.IndexVariable(size.name, holder), size.low, size.high)


def _checked_donations(donated: Collection[int], graph: Graph) -> list[int]:
    for number in donated:
        if number not in range(len(graph.parameters)):
            raise ArgumentError(
                f"cannot donate argument {number!r}: the program takes {len(graph.parameters)} arrays"
            )
    return sorted(set(donated))


def _homes(planner: _Planner, gifts: Mapping[int, ir.Buffer], results: Sequence[ir.Buffer]) -> dict[int, int]:
    """For some results, the donated argument that is to hold each. One that is there already stays."""
    homes: dict[int, int] = {}
    for must_be_there in (True, False):
        for argument, gift in gifts.items():
            fitting = (
                number
                for number, result in enumerate(results)
                if number not in homes and (result.type, result.shape) == (gift.type, gift.shape)
                if not must_be_there or planner.slot(result) == planner.slot(gift)
            )
            if argument not in homes.values() and (number := next(fitting, None)) is not None:
                homes[number] = argument
    for argument in gifts.keys() - homes.values():
        shape = f"{gifts[argument].type}[{','.join(map(str, gifts[argument].shape))}]"
        raise ArgumentError(f"cannot donate argument {argument}: no result is left that is {shape}")
    return homes


class _Planner:
    """Steps name slots, one per array, until `allocation` gives each its place. Views share a slot."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.names = BufferNames()
        self.kernels: list[ir.Kernel] = []
        self.fusions: list[plan.Fusion] = []
        self.sizes: list[Expr] = []
        self.constants: dict[int, bytes] = {}
        self.donated: set[int] = set()
        self._slots: dict[ir.Buffer, int] = {}

    def buffer_for(self, node: Instruction) -> ir.Buffer:
        return self.names.buffer(node.name, node.array.element, *node.array.exprs)

    def slot(self, buffer: ir.Buffer) -> int:
        if buffer not in self._slots:
            self._slots[buffer] = len(self.sizes)
            self.sizes.append(_bytes(buffer))
        return self._slots[buffer]

    def place(self, buffer: ir.Buffer) -> plan.Place:
        return plan.Place(self.slot(buffer), _START)

    def copied(self, source: ir.Buffer, target: ir.Buffer, steps: list[plan.Step]) -> ir.Buffer:
        if self.slot(source) != self.slot(target) and source.size.as_int != 0:
            steps.append(plan.Copy(self.place(source), self.place(target), _bytes(source)))
        return target

    def run(
        self, graph: Graph, arguments: Sequence[ir.Buffer], writable: Container[ir.Buffer]
    ) -> tuple[list[plan.Step], list[ir.Buffer]]:
        """The steps that compute a graph, and its results' buffers. Only `writable` arguments change."""
        if self.options.schedule is None:  # few schedules can run a scatter of pairs
            graph = winners.in_one_pass(graph)
        buffers = dict(zip(graph.parameters, arguments, strict=True))
        borrowed = {node for node, buffer in buffers.items() if buffer not in writable}
        groups = crossing.groups_of(
            graph, dots.fusions(graph, self.options.device) if self.options.triton else []
        )
        viewed: dict[Instruction, Instruction] = {}
        last_reader: dict[Instruction, Group | None] = {}
        for group in groups:
            last_reader |= {viewed.get(node, node): group for node in group.inputs}
            if _is_view(group):
                viewed[group.head] = viewed.get(source := next(iter(group.inputs)), source)
        last_reader |= {viewed.get(node, node): None for node in graph.results}
        for node in graph.nodes:
            if node.opcode == "constant" and is_given(node):
                buffers[node], literal = self.buffer_for(node), node.attributes["literal"]
                self.constants[self.slot(buffers[node])] = b"" if literal is None else literal.tobytes()
                borrowed.add(node)

        steps: list[plan.Step] = []
        for group in tracked(groups, "planning"):
            read = Counter(viewed.get(node, node) for node in _reads(group))
            dying = {
                node
                for node in group.inputs
                if (owner := viewed.get(node, node)) not in borrowed
                and last_reader[owner] is group
                and (
                    read[owner] == 1
                    or (read[owner] == _reads(group).count(node) and _is_aligned(group, node))
                )
            }
            if group.head in viewed:
                buffers[group.head] = self.buffer_for(group.head)
                self._slots[buffers[group.head]] = self.slot(buffers[viewed[group.head]])
            elif group.kind is Kind.STEP:
                buffers.update(zip(group.roots, self._step(graph, group, buffers, dying, steps), strict=True))
            else:
                buffers.update(self._launch(group, buffers, dying, steps))
        return steps, [buffers[node] for node in graph.results]

    def _launch(
        self,
        group: Group,
        buffers: Mapping[Instruction, ir.Buffer],
        dying: set[Instruction],
        steps: list[plan.Step],
    ) -> dict[Instruction, ir.Buffer]:
        outputs = {root: self.buffer_for(root) for root in group.roots}
        if group.kind in (Kind.SCATTER, Kind.UPDATE) and not group.folds:
            targets = zip(group.roots, group.head.operands, strict=False)
            outputs |= {root: buffers[target] for root, target in targets if target in dying}
        for node in (
            node for node in group.inputs if node in dying and self.slot(buffers[node]) in self.donated
        ):
            alike = (
                r
                for r in group.roots
                if compatible(r.shape, node.shape) and self.slot(outputs[r]) not in self.donated
            )
            if _is_aligned(group, node) and (root := next(alike, None)):
                outputs[root] = buffers[node]
        if not group.members:  # the arrays are empty
            return outputs
        inputs = {node: buffers[node] for node in group.inputs}
        is_padded = self.donated.isdisjoint(map(self.slot, outputs.values()))
        job = Job(group, inputs, outputs, self.options, self.names, is_padded)
        scheduled: Scheduled = _module_of(group.kind).schedule(job)
        first = len(self.kernels)
        options = [self._launches(each, group.head) for each in (scheduled.kernels, *scheduled.alternatives)]
        steps += [plan.Choice(tuple(options))] if scheduled.alternatives else options[0]
        roots, members = (
            tuple(node.name for node in reversed(each)) for each in (group.roots, group.members)
        )
        reason = "; ".join(
            [scheduled.reason, *dots.why_plain(group, self.options.device, self.options.triton)]
        )
        numbers = tuple(range(first, len(self.kernels)))
        self.fusions.append(plan.Fusion(roots, members, group.cut, scheduled.schedule, reason, numbers))
        return outputs

    def _launches(self, kernels: Sequence[ir.Kernel], head: Instruction) -> tuple[plan.Step, ...]:
        steps: list[plan.Step] = []
        for number, whole in enumerate(kernels, len(self.kernels)):
            kernel, rows = bundles.bundled(whole, self.names)
            self.kernels.append(replace(kernel, name=f"{kernel.name}_{identifier(head.name)}_k{number}"))
            places = {
                buffer: plan.Place(self.slot(row.bundle), row.start * buffer.type.bytes)
                for buffer, row in rows.items()
            }
            steps += [
                plan.Copy(self.place(each), row, _bytes(each))
                for each, row in places.items()
                if each not in whole.fills
            ]
            steps.append(plan.Launch(number, tuple(map(self.place, kernel.parameters))))
            written = walk.written(whole) if rows else ()
            steps += [
                plan.Copy(places[each], self.place(each), _bytes(each)) for each in rows if each in written
            ]
        return tuple(steps)

    def _step(
        self, graph: Graph, group: Group, buffers: Mapping[Instruction, ir.Buffer], dying: set[Instruction],
        steps: list[plan.Step],
    ) -> list[ir.Buffer]:  # fmt: skip
        op = group.head
        outputs = [self.buffer_for(root) for root in group.roots]
        if op in graph.opaque:
            steps.append(plan.Opaque(op.name, op.opcode, graph.opaque[op]))
        elif op.opcode == "conditional":
            selector, *arguments = (buffers[operand] for operand in op.operands)
            remaining = iter(arguments)
            branches = tuple(
                self._branch(each, remaining, outputs) for each in op.attributes["branch_computations"]
            )
            steps.append(plan.Branch(self.place(selector), branches))
        else:
            unchanged = invariants(op.attributes["body"])
            outputs = [
                buffers[operand] if same or operand in dying else self.copied(buffers[operand], output, steps)
                for operand, output, same in zip(op.operands, outputs, unchanged, strict=True)
            ]
            steps.append(
                self._while(op, outputs, [s for s, same in zip(outputs, unchanged, strict=True) if not same])
            )
        return outputs

    def _branch(
        self, computation: Computation, arguments: Iterator[ir.Buffer], outputs: list[ir.Buffer]
    ) -> tuple[plan.Step, ...]:
        graph = flatten(computation)
        steps, results = self.run(graph, [next(arguments) for _ in graph.parameters], ())
        for result, output in zip(results, outputs, strict=True):
            self.copied(result, output, steps)
        return tuple(steps)

    def _while(self, op: Instruction, state: list[ir.Buffer], changing: list[ir.Buffer]) -> plan.While:
        condition, (flag,) = self.run(flatten(op.attributes["condition"]), state, ())
        body, results = self.run(flatten(op.attributes["body"]), state, changing)
        overwritten = set(map(self.slot, changing))
        # A result that lies in another array of the state is saved before that one is overwritten.
        saved = [
            self.copied(result, self.names.buffer("saved", result.type, *result.shape), body)
            if self.slot(result) in overwritten and self.slot(result) != self.slot(own)
            else result
            for result, own in zip(results, state, strict=True)
        ]
        for result, own in zip(saved, state, strict=True):
            self.copied(result, own, body)
        return plan.While(tuple(condition), self.place(flag), tuple(body))


def _reads(group: Group) -> list[Instruction]:
    """The group's inputs, once for each operand that names them."""
    return [node for user in group.members or [group.head] for node in user.operands if node in group.inputs]


def _is_aligned(group: Group, node: Instruction) -> bool:
    """Whether a loop reads each element of an input only for the outputs' element in the same place."""
    if group.kind is not Kind.LOOP:
        return False
    reached = {node}
    for member in reversed(group.members):
        if not reached.isdisjoint(member.operands):
            if member.opcode not in ELEMENTWISE or member.array.extents != node.array.extents:
                return False
            reached.add(member)
    return True


def _is_view(group: Group) -> bool:
    return (
        group.kind is Kind.LOOP
        and group.roots == [group.head]
        and len(group.inputs) == 1
        and all(node.opcode == "reshape" for node in group.members or [group.head])
    )


def _bytes(buffer: ir.Buffer) -> Expr:
    return buffer.size * buffer.type.bytes


def _tree(name: str, shape: Shape, buffers: Iterator[tuple[int, ir.Buffer]]) -> plan.Tree:
    if not isinstance(shape, ArrayShape):
        return tuple(_tree(f"{name}.{index}", part, buffers) for index, part in enumerate(shape.parts))
    number, buffer = next(buffers)
    if rewrites.is_packed(shape):
        return plan.Array(name, number, shape.element, tuple(map(as_expr, shape.dimensions)), packed=True)
    return plan.Array(name, number, shape.element, buffer.shape)
