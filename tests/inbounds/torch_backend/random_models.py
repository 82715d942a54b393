"""Seeded PyTorch functions of indexing, scatters, views and in-place ops, written out as Python source.

Sizes are products of three primes, so the same function also runs on inputs in which each prime is another
size.
"""

import math
import random
import re

import torch

PRIMES = (3, 5, 7)
_MOST_ELEMENTS = 3000


class Model:
    def __init__(self, seed, steps=7):
        self._random = random.Random(seed)
        self._inputs = {}  # name: (shape, the size that it indexes or None, kind of index)
        self._values = {"torch": torch}
        self._floats, self._lines, self._mutated = [], [], set()
        self._new_input([self._random.choice(PRIMES) for _ in range(self._random.randint(1, 3))])
        for _ in range(steps):
            self._random.choice([self._gather, self._view, self._arithmetic, self._scatter, self._scatter])()
        self._scatter()
        self._arithmetic()
        self._dim_orders = {name: self._dim_order(len(spec[0])) for name, spec in self._inputs.items()}
        self._overwrite_an_input()
        body = "".join(f"    {line}\n" for line in self._lines)
        made = [name for name in self._floats if name not in self._inputs]
        unused = [name for name in made if len(re.findall(rf"\b{name}\b", body)) == (2 if "w" in name else 1)]
        results = dict.fromkeys([*unused, self._random.choice(made)])
        self.source = f"def model({', '.join(self._inputs)}):\n{body}    return {', '.join(results)},\n"

    def function(self):
        exec(self.source, scope := {"torch": torch})
        return scope["model"]

    def inputs(self, sizes=PRIMES, device="cpu"):
        """The same values on every call. A float input takes a gradient unless the function mutates it."""

        def resized(size):
            for prime, new in zip(PRIMES, sizes, strict=True):
                if size % prime == 0:
                    return new * resized(size // prime)
            return size

        torch.manual_seed(0)
        return [
            _laid_out(_array([*map(resized, shape)], rows and resized(rows), kind), self._dim_orders[name])
            .to(device)
            .requires_grad_(rows is None and name not in self._mutated)
            for name, (shape, rows, kind) in self._inputs.items()
        ]

    def _dim_order(self, rank):
        return self._random.sample(range(rank), rank) if self._random.random() < 0.3 else range(rank)

    def _overwrite_an_input(self):
        """The function reads a copy of it, and the backward pass must not see its new values."""
        if self._random.random() < 0.5:
            return
        name = self._random.choice([each for each in self._inputs if each not in self._mutated])
        self._mutated.add(name)
        self._lines = [f"given, {name} = {name}, {name}.clone()", *self._lines, "given.zero_()"]

    def _new_input(self, shape, rows=None, kind=None):
        name = f"{'i' if rows else 'x'}{len(self._inputs)}"
        self._inputs[name] = tuple(shape), rows, kind
        self._values[name] = _array(shape, rows, kind)
        if rows is None:
            self._floats.append(name)
        return name

    def _index(self, shape, rows, kind):
        alike = [name for name, spec in self._inputs.items() if spec == (tuple(shape), rows, kind)]
        return alike[0] if alike and self._random.random() < 0.8 else self._new_input(shape, rows, kind)

    def _emit(self, expression):
        value = eval(expression, self._values)
        if value.ndim and value.numel() <= _MOST_ELEMENTS:
            self._values[name := f"t{len(self._lines)}"] = value
            self._floats.append(name)
            self._lines.append(f"{name} = {expression}")

    def _pick(self):
        name = self._random.choice(self._floats[-2:] * 3 + self._floats)
        shape = list(self._values[name].shape)
        return name, shape, self._random.randrange(len(shape))

    def _broadcastable(self, shape):
        kept = [size if self._random.random() < 0.7 else 1 for size in shape]
        return self._shaped(
            kept[self._random.randrange(len(kept)) :] if self._random.random() < 0.3 else kept
        )

    def _shaped(self, shape):
        """A tensor of this shape: an earlier one, a new input, or rows gathered from one and weighted."""
        alike = [name for name in self._floats if list(self._values[name].shape) == list(shape)]
        if alike and self._random.random() < 0.6:
            return self._random.choice(alike)
        if self._random.random() < 0.5:
            return self._new_input(shape)
        rows = self._random.choice(PRIMES)
        gathered = f"{self._new_input([rows, *shape[1:]])}[{self._index(shape[:1], rows, 'signed')}]"
        return f"({gathered} * {self._new_input([shape[0], *[1] * len(shape[1:])])})"

    def _subscript(self, shape, dim):
        """What goes between brackets, with one or two index tensors."""
        count = self._random.choice(PRIMES)
        parts = [":"] * len(shape)
        for axis in {dim, self._random.choice([dim, dim, self._random.randrange(len(shape))])}:
            parts[axis] = self._index(
                self._random.choice([[count], [count], [2, count], [2, 1]]), shape[axis], "signed"
            )
        return ", ".join(parts)

    def _along(self, shape, dim):
        """An index as `torch.scatter` takes it, and its shape."""
        space = [*shape[:dim], self._random.choice(PRIMES), *shape[dim + 1 :]]
        if self._random.random() < 0.4:
            space = [2 if size > 2 and self._random.random() < 0.2 else size for size in space]
            return self._index(space, shape[dim], "plain"), space
        spread = ", ".join(":" if axis == dim else "None" for axis in range(len(shape)))
        return (
            f"{self._index([space[dim]], shape[dim], 'plain')}[{spread}].expand_as({self._shaped(space)})",
            space,
        )

    def _gather(self):
        x, shape, dim = self._pick()
        count = self._random.choice(PRIMES)
        self._emit(self._random.choice([
            lambda: f"{x}[{self._subscript(shape, dim)}]",
            lambda: f"{x}.index_select({dim}, {self._index([count], shape[dim], 'plain')})",
            lambda: f"{x}.gather({dim}, {self._along(shape, dim)[0]})",
            lambda: f"({x}[{self._index([count * 5], shape[0], 'signed')}] * "
            f"{x}.index_select(0, {self._index([count * 5], shape[0], 'plain')})).sum(-1, keepdim=True)",
            lambda: f"{x}[{self._subscript(shape, dim)}].sin().sum({self._dims(len(shape))}, keepdim=True)",
            lambda: f"torch.nn.functional.embedding({self._index([2, 3], shape[0], 'plain')}, "
            f"{x}.reshape(len({x}), -1), padding_idx={self._random.choice([None, 0])})",
        ])())  # fmt: skip

    def _dims(self, rank):
        """Dimensions to sum over. Indexing may lower the rank by one, so they are valid there too."""
        count = self._random.randint(1, max(1, rank - 1))
        return self._random.choice([[*range(count)], [*range(-count, 0)], [count - 1]])

    def _view(self):
        x, shape, dim = self._pick()
        views = [
            f"transpose(0, {dim})",
            f"unsqueeze({dim})",
            f"flatten({dim})",
            f"flip({dim})",
            f"select({dim}, -1)",
        ]
        self._emit(f"{x}.{self._random.choice(views if len(shape) < 4 else views[2:])}")

    def _arithmetic(self):
        x, shape, _ = self._pick()
        template = self._random.choice([
            "{x} * {y}", "{x} + {y}", "torch.sub({x}, {y}, alpha=0.5)", "{x} / ({y}.abs() + 1)", "{x}.relu()",
            "{x}.tanh() * {x}", "torch.where({y} > 0.2, {x}, 0.3)", "torch.maximum({x}, {y})",
            "{x}.sigmoid() ** 2", "{x}.neg().exp().log1p()", "({x} * {x} + 1).rsqrt()",
            "{x}.clamp(-0.5, 2)", "{x} - {x}.sum(-1, keepdim=True)", "torch.nn.functional.gelu({x})",
        ])  # fmt: skip
        self._emit(template.format(x=x, y=self._broadcastable(shape) if "{y}" in template else None))

    def _scatter(self):
        x, shape, dim = self._pick()
        way = self._random.choice(["new", "new", "zeros", "clone", "input", "view"])
        if way == "input":
            self._mutated.add(x := self._new_input(shape))
            self._floats.pop()
        target = {"zeros": f"torch.zeros_like({x})", "clone": f"({x} * 2)"}.get(way, x)
        call = self._random.choice([self._index_add, self._index_put, self._scatter_reduce])(shape, dim)
        if way == "view":
            self._values[whole := f"w{len(self._lines)}"] = torch.stack([self._values[x]] * 2)
            self._lines += [f"{whole} = torch.stack([{x}, -{x}])", f"{whole}[1].{call.replace('(', '_(', 1)}"]
            self._floats.append(whole)
        elif way == "input":
            self._lines.append(f"{x}.{call.replace('(', '_(', 1).replace('@', '.detach()')}")
            self._emit(f"{x} + 1" if len(self._lines) % 2 else f"{x}.clone()")
        else:
            self._emit(f"{target}.{call if way == 'new' else call.replace('(', '_(', 1)}".replace("@", ""))
        self._lines = [line.replace("@", "") for line in self._lines]

    # Each gives a method call, in which @ follows the updates.

    def _index_add(self, shape, dim):
        space = [*shape[:dim], self._random.choice(PRIMES), *shape[dim + 1 :]]
        index = self._index([space[dim]], shape[dim], "plain")
        return f"index_add({dim}, {index}, {self._shaped(space)}@, alpha={self._random.choice([1, 1, -2])})"

    def _index_put(self, shape, _):
        accumulate = self._random.random() < 0.7
        count = self._random.choice(PRIMES) if accumulate else shape[0]
        kind, used = ("signed", self._random.randint(1, min(2, len(shape)))) if accumulate else ("unique", 1)
        indices = ", ".join(self._index([count], rows, kind) for rows in shape[:used])
        return f"index_put(({indices},), {self._broadcastable([count, *shape[used:]])}@, {accumulate})"

    def _scatter_reduce(self, shape, dim):
        index, space = self._along(shape, dim)
        reduce = self._random.choice(["add", "add", "value", "sum", "prod", "mean", "amax", "amin"])
        if reduce == "value":
            return f"scatter({dim}, {index}, 0.25)"
        if reduce == "add":
            return f"scatter_add({dim}, {index}, {self._shaped(space)}@)"
        includes = self._random.random() < 0.5
        return f"scatter_reduce({dim}, {index}, {self._shaped(space)}@, {reduce!r}, include_self={includes})"


def _laid_out(array, dim_order):
    return torch.empty_permuted(array.shape, list(dim_order), dtype=array.dtype).copy_(array)


def _array(shape, rows, kind):
    if rows is None:
        return torch.randn(shape, dtype=torch.float64)
    if kind == "unique":
        return torch.randperm(math.prod(shape)) - rows * torch.randint(2, shape)
    return torch.randint(-rows if kind == "signed" else 0, rows, shape)
