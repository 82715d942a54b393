"""Follows a kernel's calls, branches and loops, and writes them as the model's blocks, breaks and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

from inbounds.analysis.llvm import ir
from inbounds.analysis.llvm.alignment import with_natural_alignments
from inbounds.analysis.llvm.flow import flow_of
from inbounds.analysis.llvm.shortcuts import with_direct_branches
from inbounds.analysis.proofs.frontends.llvm import assembly, integers, intrinsics
from inbounds.analysis.proofs.frontends.llvm.merging import Carried, Jump, LoopHead, merged
from inbounds.analysis.proofs.frontends.llvm.thread import NOTHING, Frame, Thread, declared_locals
from inbounds.analysis.proofs.frontends.llvm.values import (
    Cell,
    Local,
    NotModelled,
    Pointer,
    State,
    Value,
    word,
)
from inbounds.analysis.proofs.model.statements import (
    Access,
    Block,
    If,
    Loop,
    Return,
    Statement,
    Unmodelled,
    statements,
)
from inbounds.analysis.proofs.model.terms import FALSE, TRUE, Term, all_of, any_of, as_condition, negation
from inbounds.indexing.errors import LimitError

MAX_INSTRUCTIONS = 2_000_000  # after calls are inlined and short loops are unrolled
# A loop of constant length is unrolled, so that its indices into local arrays are constants. Past these
# limits that would cost more than it gives, since every two accesses may need a proof that they do not race.
MOST_UNROLLED_ITERATIONS = 32
MOST_UNROLLED_ACCESSES = 32
_RETURN = ""  # the label of no block


@dataclass
class _Landing:
    """Where the jumps to one block go."""

    label: str
    jumps: list[Jump] = field(default_factory=list)


@dataclass
class _Loop:
    """What earlier passes over a loop found."""

    is_rolled: bool = False
    carried: Carried = field(default_factory=dict)
    has_constant_test: bool | None = (
        None  # whether the first test that could end this iteration was a constant
    )


class Control:
    def __init__(self, thread: Thread) -> None:
        self.thread, self.draft, self.memory = thread, thread.draft, thread.memory
        self._frames: dict[tuple[Frame | None, ir.Instruction | None], Frame] = {}
        self._loops: dict[tuple[Frame, str], _Loop] = {}
        self._stack: list[Frame] = []
        self._landings: dict[str, _Landing] = {}  # of the innermost frame, by the label of their block
        self._prepared = cache(self._prepare)
        self._instructions = 0

    # Calls

    def inline(
        self, symbol: str, arguments: Sequence[Value], call: ir.Instruction | None = None
    ) -> Value | None:
        """Gives the result, or None if the function never returns."""
        thread, caller = self.thread, self._stack[-1] if self._stack else None
        if any(frame.function.name == symbol for frame in self._stack):
            raise NotModelled("a recursive call")
        frame = self.frame(symbol, caller, call)
        if len(arguments) < len(frame.function.parameters):
            raise NotModelled("a call with too few arguments")
        copies = {
            place: self._copied(call, place, arguments[place - 1]) for place in (call and call.by_value) or ()
        }
        self._stack.append(frame)
        outer, self._landings, thread.frame = self._landings, {}, frame
        for place, parameter in enumerate(frame.function.parameters, start=1):
            frame.registers[parameter.register.name] = copies.get(place, arguments[place - 1])
        returns = self._before(_RETURN, lambda: self._run(frame.flow.entry))
        result = self.memory.state[thread.local(_RETURN, 1)][0].value if returns else None
        for local in frame.locals.values():
            self.memory.state.pop(local, None)
        self._stack.pop()
        self._landings, thread.frame = outer, caller or frame
        return result

    def _prepare(self, symbol: str) -> Frame:
        module = self.thread.module
        function = with_direct_branches(with_natural_alignments(module, module.function(symbol)))
        if (flow := flow_of(function)) is None:
            raise NotModelled("a function with a jump into the middle of a loop")
        return Frame(function, flow, (), locals=dict(declared_locals(module, function)))

    def frame(self, symbol: str, caller: Frame | None = None, call: ir.Instruction | None = None) -> Frame:
        if (caller, call) not in self._frames:
            model, calls = self._prepared(symbol), (call.location, *caller.calls) if call and caller else ()
            own = {name: Local(each.name, each.bytes, each.variable) for name, each in model.locals.items()}
            self._frames[caller, call] = Frame(model.function, model.flow, calls, locals=own)
        return self._frames[caller, call]

    def _copied(self, call: ir.Instruction | None, place: int, argument: Value) -> Value:
        assert call and call.by_value and call.alignments
        size, alignment = call.by_value[place].bytes, call.alignments[place]
        copy = Pointer.to(self.thread.local(f"argument {place} of {id(call)}", size))
        self.memory.copy(copy, self.thread.pointers.as_pointer(argument), size, (alignment, alignment))
        return copy

    def _call(self, call: ir.Instruction) -> Value | None:
        callee, arguments = call.operands[0], list(map(self.thread.value, call.operands[1:]))
        try:
            if isinstance(callee, ir.Assembly):
                return assembly.run(self.thread, callee, call, arguments)
            if not isinstance(callee, ir.Symbol):
                raise NotModelled("a call through a pointer")
            if self.thread.module.is_defined(callee.name):
                return self.inline(callee.name, arguments, call)
            return intrinsics.call(self.thread, callee.name, call, arguments)
        except NotModelled:
            self.memory.forget(arguments)
            raise

    # Blocks. Each of these methods ends every path that it follows in a jump, or ends the thread.

    def _run(self, label: str | None) -> None:
        flow = self.thread.frame.flow
        while label is not None:
            start = label
            if start in flow.loops:
                label = self._followed(flow.after_loop.get(start, ()), lambda: self._loop(start))  # noqa: B023
            else:
                label = self._block(start)

    def _block(self, label: str) -> str | None:
        """Gives the block with which the last path goes on, which saves a level of recursion."""
        followers = self.thread.frame.flow.after_block.get(label)
        return (
            self._followed(followers, lambda: self._run(self._code(label)))
            if followers
            else self._code(label)
        )

    def _followed(self, followers: Sequence[str], body: Callable[[], None]) -> str | None:
        if not followers:
            body()
            return None
        *earlier, last = followers
        return last if self._before(last, lambda: self._run(self._followed(earlier, body))) else None

    def _before(self, target: str, body: Callable[[], None]) -> bool:
        """Runs `body`, whose jumps to `target` land after it. Gives whether there are any."""
        landing = self._landings[target] = _Landing(self.draft.name("block"))
        with self.draft.into([]) as inner:
            body()
        del self._landings[target]
        if not landing.jumps:
            self.draft.statements += inner
            return False
        if landing.jumps == inner[-1:]:
            self.draft.statements += inner[:-1]
            self.memory.state = landing.jumps[0].state
        else:
            self.draft.emit(Block(landing.label, tuple(inner)))
            self.memory.state = merged(self.thread.pointers, landing.jumps)
        return True

    def _code(self, label: str) -> str | None:
        thread = self.thread
        block = thread.frame.function.blocks[label]
        self._instructions += len(block.instructions) + 1
        if self._instructions > MAX_INSTRUCTIONS:
            raise LimitError(
                f"after inlining, this kernel is past the limit of {MAX_INSTRUCTIONS:,} LLVM instructions"
            )
        for instruction in block.instructions:
            thread.location = instruction.location
            if instruction.opcode == "declare":
                self._declare(instruction)
            elif instruction.opcode != "phi":  # the jump to this block has assigned a phi
                try:
                    result = (
                        self._call(instruction)
                        if instruction.opcode == "call"
                        else thread.computed(instruction)
                    )
                except NotModelled as unknown:
                    result = self._give_up(unknown, instruction)
                if result is None:
                    return None
                if instruction.result:
                    thread.define(instruction.result, result)
        thread.location = block.terminator.location
        try:
            return self._leave(block)
        except NotModelled as unknown:
            self._give_up(unknown, block.terminator)
            self.draft.emit(Return())
            return None

    def _give_up(self, unknown: NotModelled, instruction: ir.Instruction) -> Value:
        self.thread.location = instruction.location
        self.draft.emit(Unmodelled(str(unknown), span=self.draft.locate()))
        try:
            return self.draft.anything(instruction.type, f"the result of {unknown}")
        except NotModelled:
            return NOTHING

    def _declare(self, instruction: ir.Instruction) -> None:
        address = instruction.operands[0]
        local = self.thread.frame.locals.get(address.name) if isinstance(address, ir.Register) else None
        if local and local.variable and not local.variable.argument:
            self.memory.state[local] = {}

    def _leave(self, block: ir.Block) -> str | None:
        thread, terminator = self.thread, block.terminator
        if terminator.opcode == "ret":
            result = thread.value(terminator.operands[0]) if terminator.operands else NOTHING
            self.memory.state[thread.local(_RETURN, 1)] = {0: Cell(1, result)}
            self._jump(_RETURN)
            return None
        if terminator.opcode == "unreachable":
            intrinsics.stop(thread, "the code that is marked unreachable at {} is not reached")
            return None
        ways = {
            target: condition
            for target, condition in self._ways(terminator).items()
            if condition is not FALSE
        }
        self._note_exit(block, is_constant=len(ways) == 1)
        # All ways but the last are nested in an `If`, so the jumps go first.
        *nested, last = sorted(ways, key=lambda target: target not in self._landings)
        span, state = self.draft.locate() if nested else None, self.memory.state
        for target in nested:
            self.memory.state = dict(state)
            with self.draft.into([]) as arm:
                self._run(self._go(block, target))
            self.draft.emit(If(ways[target], tuple(arm), span=span))
        self.memory.state = state
        return self._go(block, last)

    def _ways(self, terminator: ir.Instruction) -> dict[str, Term]:
        """When each target is taken. Exactly one is."""
        if terminator.opcode not in ("br", "switch"):
            raise NotModelled(f"the LLVM instruction {terminator.opcode}")
        if len(set(terminator.labels)) == 1:
            return {terminator.labels[0]: TRUE}
        selector, *cases = (word(self.thread.value(each)) for each in terminator.operands)
        if terminator.opcode == "br":
            return dict(
                zip(terminator.labels, (as_condition(selector.term), negation(selector.term)), strict=True)
            )
        tests = [integers.compared(self.draft, "eq", selector, case) for case in cases]
        ways: dict[str, Term] = {}
        for target, test in zip(terminator.labels, (all_of(*map(negation, tests)), *tests), strict=True):
            ways[target] = any_of(ways.get(target, FALSE), test)
        return ways

    def _go(self, source: ir.Block, target: str) -> str | None:
        thread = self.thread
        phis = [each for each in thread.frame.function.blocks[target].instructions if each.opcode == "phi"]
        if any(source.label not in phi.labels for phi in phis):
            raise NotModelled("a phi that lacks a value")
        values = [thread.value(phi.operands[phi.labels.index(source.label)]) for phi in phis]
        for phi, value in zip(phis, values, strict=True):
            thread.define(phi.result or "", value)
        if target not in self._landings:
            return target
        self._jump(target)
        return None

    def _jump(self, target: str) -> None:
        landing = self._landings[target]
        landing.jumps.append(Jump(landing.label, self.memory.state))
        self.draft.emit(landing.jumps[-1])

    # Loops

    def _loop(self, header: str) -> None:
        loop, before = self._loops.setdefault((self.thread.frame, header), _Loop()), self.memory.state
        if not loop.is_rolled and self._attempt(lambda: self._unroll(header, loop, dict(before))):
            return
        loop.is_rolled = True
        while not self._attempt(lambda: self._roll(header, loop, dict(before))):
            pass

    def _attempt(self, write: Callable[[], bool]) -> bool:
        """Keeps what `write` wrote only if it gives True."""
        counts = [(landing, len(landing.jumps)) for landing in self._landings.values()]
        named = len(self.draft.loop_variables)
        with self.draft.into([]) as written:
            is_kept = write()
        if is_kept:
            self.draft.statements += written
            return True
        for landing, count in counts:
            del landing.jumps[count:]
        while len(self.draft.loop_variables) > named:
            self.draft.loop_variables.popitem()
        return False

    def _iterate(self, header: str, loop: _Loop) -> bool:
        """Runs the body once, and gives whether it can reach the header again."""
        loop.has_constant_test = None
        return self._before(header, lambda: self._run(self._block(header)))

    def _note_exit(self, block: ir.Block, is_constant: bool) -> None:
        frame = self.thread.frame
        for header, blocks in frame.flow.loops.items():
            if block.label in blocks and not blocks.issuperset(block.terminator.labels):
                loop = self._loops[frame, header]
                loop.has_constant_test = (
                    is_constant if loop.has_constant_test is None else loop.has_constant_test
                )

    def _unroll(self, header: str, loop: _Loop, before: State) -> bool:
        self.memory.state, written, accesses = dict(before), self.draft.statements, 0
        for _ in range(MOST_UNROLLED_ITERATIONS + 1):
            start = len(written)
            if not self._iterate(header, loop):
                return True
            accesses += sum(isinstance(each, Access) for each in statements(tuple(written[start:])))
            if not loop.has_constant_test or accesses > MOST_UNROLLED_ACCESSES:
                break
        # What these iterations changed is a first guess at what the loop carries.
        LoopHead(self.thread.pointers, before, loop.carried).enter(self.memory.state)
        return False

    def _roll(self, header: str, loop: _Loop, before: State) -> bool:
        head = LoopHead(self.thread.pointers, before, loop.carried)
        head.enter(before)
        self.memory.state = dict(head.state)
        self.thread.location = self.thread.frame.function.blocks[header].terminator.location
        span, body = self.draft.locate(), list[Statement]()
        with self.draft.into(body):
            is_stable = not self._iterate(header, loop) or head.enter(self.memory.state)
        self.draft.emit(Loop(self.draft.name("loop"), tuple(body), span=span))
        return is_stable
