"""Small seeded programs, one family per op. Data is f32, and every s32 parameter holds offsets."""

import math

ADD = "add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT r = f32[] add(a, b) }\n"


def listed(values):
    return ",".join(map(str, values))


def shuffled(rng, values):
    return rng.sample(list(values), len(list(values)))


def shape(rng, sizes, element="f32"):
    return f"{element}[{listed(sizes)}]{{{listed(shuffled(rng, range(len(sizes))))}}}"


def some_sizes(rng, most=3, largest=4):
    return [rng.randint(1, largest) for _ in range(rng.randint(1, most))]


def regrouped(rng, size):
    sizes = []
    for _ in range(rng.randint(0, 3)):
        sizes.append(rng.choice([n for n in range(1, size + 1) if size % n == 0]))
        size //= sizes[-1]
    return shuffled(rng, [*sizes, size])


def program(operands, opcode, attributes="", result=""):
    lines = [f"p{number} = {given} parameter({number})" for number, given in enumerate(operands)]
    names = listed(f"p{number}" for number in range(len(operands)))
    lines.append(f"ROOT r = {result} {opcode}({names}){', ' if attributes else ''}{attributes}")
    return ADD + "ENTRY e {\n" + "\n".join(lines) + "\n}"


def movement(rng, sizes, opcode):
    """The result's sizes and the attributes of a one-operand op."""
    rank = len(sizes)
    if opcode in ("reshape", "bitcast"):
        return regrouped(rng, math.prod(sizes)), ""
    if opcode == "transpose":
        order = shuffled(rng, range(rank))
        return [sizes[axis] for axis in order], f"dimensions={{{listed(order)}}}"
    if opcode == "reverse":
        return sizes, f"dimensions={{{listed(rng.sample(range(rank), rng.randint(1, rank)))}}}"
    if opcode == "broadcast":
        at = rng.randint(0, rank)
        kept = [axis for axis in range(rank + 1) if axis != at]
        return [*sizes[:at], rng.randint(1, 3), *sizes[at:]], f"dimensions={{{listed(kept)}}}"
    if opcode == "slice":
        starts = [rng.randrange((size + 1) // 2) for size in sizes]
        cuts = [
            range(a, rng.randint((a + n) // 2 + 1, n), rng.randint(1, 2))
            for a, n in zip(starts, sizes, strict=True)
        ]
        return list(map(len, cuts)), f"slice={{{listed(f'[{c.start}:{c.stop}:{c.step}]' for c in cuts)}}}"
    return sizes, ""


MOVES = ("reshape", "bitcast", "transpose", "reverse", "broadcast", "slice", "copy", "negate")


def moved(rng):
    sizes, opcode = some_sizes(rng), rng.choice(MOVES)
    result, attributes = movement(rng, sizes, opcode)
    return program([shape(rng, sizes)], opcode, attributes, shape(rng, result))


def padding(rng, sizes):
    edges = [(rng.randint(-1, 2), rng.randint(-1 if size > 2 else 1, 2), rng.randint(0, 2)) for size in sizes]
    result = [
        low + high + size + (size - 1) * gap for size, (low, high, gap) in zip(sizes, edges, strict=True)
    ]
    return result, "padding=" + "x".join("_".join(map(str, edge)) for edge in edges)


def pad(rng):
    sizes = some_sizes(rng, 2)
    return program([shape(rng, sizes), "f32[]"], "pad", padding(rng, sizes)[1])


def concatenate(rng):
    sizes = some_sizes(rng)
    axis = rng.randrange(len(sizes))
    parts = [shape(rng, [*sizes[:axis], rng.randint(0, 3), *sizes[axis + 1 :]]) for _ in range(3)]
    return program(parts, "concatenate", f"dimensions={{{axis}}}")


def reduce(rng):
    sizes = some_sizes(rng)
    folded = rng.sample(range(len(sizes)), rng.randint(1, len(sizes)))
    return program([shape(rng, sizes), "f32[]"], "reduce", f"dimensions={{{listed(folded)}}}, to_apply=add")


def window(rng, sizes, fields=("stride", "lhs_dilate", "rhs_dilate")):
    parts = [
        f"size={'x'.join(map(str, sizes))}",
        "pad=" + "x".join(f"{rng.randint(0, 2)}_{rng.randint(0, 1)}" for _ in sizes),
    ]
    return " ".join(
        parts + [f"{field}={'x'.join(str(rng.randint(1, 2)) for _ in sizes)}" for field in fields]
    )


def reduce_window(rng):
    taps = some_sizes(rng, 2, 3)
    sizes = [rng.randint(3, 5) for _ in taps]
    return program(
        [shape(rng, sizes), "f32[]"], "reduce-window", f"window={{{window(rng, taps)}}}, to_apply=add"
    )


def convolution(rng):
    features, batches = rng.choice([(1, 1), (2, 1), (1, 2)])
    taps, per_group = rng.randint(1, 3), rng.randint(1, 2)
    image = {"b": batches * rng.randint(1, 2), "f": features * per_group, "0": rng.randint(4, 6)}
    kernel = {"i": per_group, "o": features * batches * rng.randint(1, 2), "0": taps}
    labels = ["".join(shuffled(rng, letters)) for letters in ("bf0", "io0", "bf0")]
    return program(
        [
            shape(rng, [sizes[letter] for letter in label])
            for sizes, label in zip((image, kernel), labels, strict=False)
        ],
        "convolution",
        f"window={{{window(rng, [taps])} rhs_reversal={rng.randint(0, 1)}}}, "
        f"dim_labels={labels[0]}_{labels[1]}->{labels[2]}, "
        f"feature_group_count={features}, batch_group_count={batches}",
    )


def dot(rng):
    batch, contracting = "ab"[: rng.randint(0, 1)], "kl"[: rng.randint(0, 2)]
    sizes = {letter: rng.randint(1, 3) for letter in "abklmn"}
    sides = {"lhs": shuffled(rng, batch + contracting + "m"), "rhs": shuffled(rng, batch + contracting + "n")}
    attributes = ", ".join(
        f"{side}_{role}_dims={{{listed(map(axes.index, letters))}}}"
        for side, axes in sides.items()
        for role, letters in (("batch", batch), ("contracting", contracting))
    )
    return program(
        [shape(rng, [sizes[letter] for letter in axes]) for axes in sides.values()], "dot", attributes
    )


def dynamic_slice(rng):
    sizes = some_sizes(rng, 2, 5)
    attributes = f"dynamic_slice_sizes={{{listed(rng.randint(1, size) for size in sizes)}}}"
    return program([shape(rng, sizes), *["s32[]"] * len(sizes)], "dynamic-slice", attributes)


def dynamic_update_slice(rng):
    sizes = some_sizes(rng, 2, 5)
    update = shape(rng, [rng.randint(1, size) for size in sizes])
    return program([shape(rng, sizes), update, *["s32[]"] * len(sizes)], "dynamic-update-slice")


def indexed(rng):
    """What gather and scatter share. The slices are gather's result and scatter's updates."""
    sizes = [rng.randint(2, 4) for _ in range(rng.randint(2, 3))]
    axes = shuffled(rng, range(len(sizes)))
    batching = [axes.pop()] if rng.random() < 0.5 else []
    starts = axes[: rng.randint(1, len(axes))]
    collapsed = sorted(rng.sample(axes, rng.randint(0, len(axes))))
    extents = [1 if axis in batching + collapsed else rng.randint(1, size) for axis, size in enumerate(sizes)]
    rows = shuffled(rng, [(sizes[axis], True) for axis in batching] + [(rng.randint(1, 3), False)])
    vector = rng.randint(0, len(rows))
    implicit = vector == len(rows) and len(starts) == 1 and rng.random() < 0.7
    indices = rows[:vector] + [(len(starts), False)] * (not implicit) + rows[vector:]
    spanned = [extents[axis] for axis in sorted(set(axes) - set(collapsed))]
    window_axes = sorted(rng.sample(range(len(rows) + len(spanned)), len(spanned)))
    row_sizes, window_sizes = (size for size, _ in rows), iter(spanned)
    slices = [
        next(window_sizes if axis in window_axes else row_sizes) for axis in range(len(rows) + len(spanned))
    ]
    paired = [axis for axis, (_, is_paired) in enumerate(indices) if is_paired]
    operands = [shape(rng, sizes), shape(rng, [size for size, _ in indices], "s32")]
    return operands, slices, extents, vector, (window_axes, collapsed, starts, batching, paired)


def _named(names, lists):
    return ", ".join(
        f"{name}={{{listed(values)}}}" for name, values in zip(names.split(), lists, strict=True)
    )


def gather(rng):
    operands, _, extents, vector, lists = indexed(rng)
    names = (
        "offset_dims collapsed_slice_dims start_index_map operand_batching_dims start_indices_batching_dims"
    )
    attributes = f"{_named(names, lists)}, index_vector_dim={vector}, slice_sizes={{{listed(extents)}}}"
    return program(operands, "gather", attributes)


def scatter(rng):
    operands, slices, _, vector, lists = indexed(rng)
    names = "update_window_dims inserted_window_dims scatter_dims_to_operand_dims "
    names += "input_batching_dims scatter_indices_batching_dims"
    return program(
        [*operands, shape(rng, slices)],
        "scatter",
        f"{_named(names, lists)}, index_vector_dim={vector}, to_apply=add",
    )


def fusion(rng):
    """A chain of ops in a fusion, whose values now and then meet an earlier one."""
    sizes = some_sizes(rng)
    operands = [shape(rng, sizes), "s32[]", "s32[]"]
    lines = [f"v0 = {operands[0]} parameter(0)", "i = s32[] parameter(1)", "j = s32[] parameter(2)"]
    lines += ["zero = f32[] constant(0)", "one = s32[] constant(1)"]
    for step in range(rng.randint(2, 5)):
        opcode, given, axis = (
            rng.choice([*MOVES, "pad", "concatenate", "reduce", "dynamic-slice", "add"]),
            f"v{step}",
            rng.randrange(len(sizes)),
        )
        if math.prod(sizes) > 40:
            opcode = "slice"
        if opcode == "pad":
            (sizes, attributes), given = padding(rng, sizes), f"{given}, zero"
        elif opcode == "concatenate":
            sizes = [size * (1 + (at == axis)) for at, size in enumerate(sizes)]
            attributes, given = f"dimensions={{{axis}}}", f"{given}, {given}"
        elif opcode == "reduce" and len(sizes) > 1:
            sizes = sizes[:axis] + sizes[axis + 1 :]
            attributes, given = f"dimensions={{{axis}}}, to_apply=add", f"{given}, zero"
        elif opcode == "dynamic-slice":
            sizes = [rng.randint((size + 1) // 2, size) for size in sizes]
            attributes = f"dynamic_slice_sizes={{{listed(sizes)}}}"
            given = listed([given, *(rng.choice(["i", "j", "one"]) for _ in sizes)])
        elif opcode in ("add", "reduce"):
            lines.append(f"w{step} = {shape(rng, sizes)} reverse({given}), dimensions={{{axis}}}")
            opcode, attributes, given = "add", "", f"{given}, w{step}"
        else:
            sizes, attributes = movement(rng, sizes, opcode)
        result = shape(rng, sizes)
        lines.append(f"v{step + 1} = {result} {opcode}({given}){', ' if attributes else ''}{attributes}")
        if 0 in sizes:
            break
    body = "body {\n" + "\n".join(lines) + "\n}\nENTRY"
    return program(operands, "fusion", "kind=kLoop, calls=body", result).replace("ENTRY", body)


FAMILIES = (moved, pad, concatenate, reduce, reduce_window, convolution, dot)
FAMILIES += (dynamic_slice, dynamic_update_slice, gather, scatter, fusion)
