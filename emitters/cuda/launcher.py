"""Prints a plan's steps as C. Checked mode and the exported launcher both run this text.

It calls `copy_bytes`, `read_bytes` and one `launch_` function for each kernel, which its user defines.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from inbounds.analysis.kernel import ir, walk
from inbounds.analysis.kernel.plan import Branch, Choice, Copy, Launch, Opaque, Place, Plan, Step, While
from inbounds.emitters.cuda.names import kernel_symbols
from inbounds.emitters.cuda.printer import pointer_type
from inbounds.indexing.expr import Atom, Expr, Maximum, Minimum, Product, Quotient, Remainder, Variable

_FUNCTIONS: dict[type[Atom], str] = {
    Quotient: "floor_divide",
    Remainder: "floor_remainder",
    Minimum: "smaller_size",
    Maximum: "larger_size",
}


class Launcher:
    """In what it prints, `memory[k]` is allocation k and `sizes[k]` is the plan's size k."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.symbols = kernel_symbols(plan.kernels)
        self._sizes = {size.variable.name: f"sizes[{number}]" for number, size in enumerate(plan.sizes)}

    def number(self, expr: Expr) -> str:
        """An expression over the sizes, in 64 bits."""
        terms = [self._atom(atom) + ("" if factor == 1 else f" * {factor}") for atom, factor in expr.terms]
        return " + ".join(terms + [f"{expr.constant}ll"] * (expr.constant != 0 or not terms))

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Variable):
            return self._sizes[atom.name]
        if isinstance(atom, Product):
            return " * ".join(map(self._atom, atom.factors))
        return f"{_FUNCTIONS[type(atom)]}({', '.join(map(self.number, atom.operands))})"

    def arguments(self, kernel: ir.Kernel) -> str:
        """A kernel's arguments, inside its `launch_` function."""
        written = walk.written(kernel)
        pointers = [f"({pointer_type(each, written)})p{k}" for k, each in enumerate(kernel.parameters)]
        sizes = [f"{size.variable.type}({self._sizes[size.variable.name]})" for size in kernel.sizes]
        return ", ".join(pointers + sizes)

    def functions(self, launch_body: Callable[[ir.Kernel, str], Iterable[str]]) -> str:
        """A `launch_` function for each kernel, then `run_steps`."""
        lines = []
        for kernel, symbol in zip(self.plan.kernels, self.symbols, strict=True):
            pointers = "".join(f"char* p{number}, " for number in range(len(kernel.parameters)))
            lines.append(
                f"static cudaError_t launch_{symbol}({pointers}const s64* sizes, cudaStream_t stream) {{"
            )
            lines.append(f"  const u32 blocks = u32({self.number(kernel.grid)});")
            lines += [f"  {line}" for line in launch_body(kernel, symbol)]
            lines.append("}\n")
        lines.append(
            "static cudaError_t run_steps(char* const* memory, const s64* sizes, cudaStream_t stream) {"
        )
        lines += self._steps(self.plan.steps)
        return "\n".join([*lines, "  return cudaSuccess;", "}", ""])

    def _steps(self, steps: Sequence[Step]) -> Iterator[str]:
        return (f"  {line}" for step in steps for line in self._step(step))

    def _step(self, step: Step) -> Iterator[str]:
        assert not isinstance(step, Choice | Opaque)
        match step:
            case Launch():
                places = "".join(f"{self._place(place)}, " for place in step.arguments)
                yield f"TRY(launch_{self.symbols[step.kernel]}({places}sizes, stream));"
            case Copy():
                places = f"{self._place(step.target)}, {self._place(step.source)}"
                yield f"TRY(copy_bytes({places}, {self.number(step.bytes)}, stream));"
            case While():
                yield "for (u8 flag;;) {"
                yield from self._steps(step.condition)
                yield f"  TRY(read_bytes(&flag, {self._place(step.flag)}, 1, stream));"
                yield "  if (!flag) break;"
                yield from self._steps(step.body)
                yield "}"
            case Branch():
                yield "{"
                yield "  s32 selector;"
                yield f"  TRY(read_bytes(&selector, {self._place(step.selector)}, 4, stream));"
                yield "  switch (selector) {"
                for number, branch in enumerate(step.branches):
                    yield f"  case {number}:" if number < len(step.branches) - 1 else "  default:"
                    yield from (f"  {line}" for line in self._steps(branch))
                    yield "    break;"
                yield "  }"
                yield "}"

    def _place(self, place: Place) -> str:
        offset = "" if place.offset.as_int == 0 else f" + ({self.number(place.offset)})"
        return f"memory[{place.allocation}]{offset}"
