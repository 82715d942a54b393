"""The pairs of elements that a map relates, by enumeration."""

import itertools


def points(given, names):
    ranges = given.domain.ranges
    spans = [range(ranges[name].low.as_int, ranges[name].high.as_int + 1) for name in names]
    return (dict(zip(names, values, strict=True)) for values in itertools.product(*spans))


def pairs(maps, read=None):
    """With `read(operand, coordinates)`, runtime variables take their sources' values, and else all."""
    found = set()
    for given in maps:
        free = given.dimensions + given.range_variables + (() if read else given.runtime_variables)
        for point in points(given, free):
            if (not read or _read_offsets(given, point, read)) and given.domain.contains(point):
                start = tuple(point[name] for name in given.dimensions)
                found.add((start, tuple(result.evaluate(point) for result in given.results)))
    return found


def _read_offsets(given, point, read):
    pending = list(given.runtime_variables)
    while pending:
        name = next(
            n for n in pending if all(c.variables <= point.keys() for c in given.sources[n].coordinates)
        )
        pending.remove(name)
        source = given.sources[name]
        value = read(source.operand, tuple(c.evaluate(point) for c in source.coordinates))
        if value is None:
            return False
        point[name] = min(max(value, source.clamp[0]), source.clamp[1]) if source.clamp else value
    return True
