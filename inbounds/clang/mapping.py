"""The indexing map of each access of a CUDA kernel, at one set of sizes, since a cost needs numbers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from inbounds.analysis.proofs.model.buffers import Space
from inbounds.analysis.proofs.model.kernel import Kernel
from inbounds.analysis.proofs.model.statements import Access, statements
from inbounds.analysis.proofs.model.terms import equal, variable
from inbounds.analysis.proofs.obligations.launch import host_scope
from inbounds.analysis.proofs.prover import Prover
from inbounds.analysis.thread_maps import AccessMap, model_maps
from inbounds.clang.file import CudaFile, Subject
from inbounds.clang.proving import DEFAULT_TIMEOUT, satisfiability
from inbounds.indexing.errors import ArgumentError

_TYPICAL_SIZES = (256, 1024, 64, 16, 4)  # tried in turn: each fills whole warps, and a few blocks


@dataclass(frozen=True)
class MappedKernel:
    kernel: Kernel
    sizes: Mapping[str, int]
    accesses: list[AccessMap]
    unmapped: list[Access]  # one for each place whose address or guard no map can describe

    @property
    def launch(self) -> str:
        grid, block = (" x ".join(map(str, counts)) for counts in (self.kernel.grid, self.kernel.block))
        sizes = ", ".join(f"{name} = {value}" for name, value in self.sizes.items())
        return f"{grid} blocks of {block} threads{f', at {sizes}' if sizes else ''}"


def mapped_kernels(file: CudaFile, given: Mapping[str, int]) -> list[MappedKernel]:
    """A size that is not `given` takes a typical value that the contract allows."""
    prover, found = Prover(DEFAULT_TIMEOUT), []
    for subject in file.subjects():
        sizes = _sizes(file, subject, given, prover)
        kernel = file.translate(subject, fixed=sizes).kernel
        maps = [each for each in model_maps(kernel, prover.proves) if each.space != Space.LOCAL.value]
        accesses = (each for each in statements(kernel.body) if isinstance(each, Access))
        places = {
            (each.span, each.buffer.name): each for each in accesses if each.buffer.space is not Space.LOCAL
        }
        for each in maps:
            places.pop((each.span, each.buffer), None)
        found.append(MappedKernel(kernel, sizes, maps, list(places.values())))
    for name in given.keys() - {name for each in found for name in each.sizes}:
        raise ArgumentError(f"there is no size {name}")
    return found


def _sizes(file: CudaFile, subject: Subject, given: Mapping[str, int], prover: Prover) -> dict[str, int]:
    translation = file.translate(subject)
    satisfiability(translation, subject, prover)
    names = [each.name for each in translation.kernel.parameters]
    scope = host_scope(translation.kernel).where(*[equal(variable(n), given[n]) for n in names if n in given])
    if not isinstance(point := prover.find(scope), Mapping):
        which = "these sizes" if given else "any sizes that were found; give some with --size"
        raise ArgumentError(f"the contract does not allow a launch at {which}", subject.contract.span)
    for name in names:
        for value in () if name in given else (0,) if name.endswith(".is_null") else _TYPICAL_SIZES:
            narrower = scope.where(equal(variable(name), value))
            if isinstance(found := prover.find(narrower), Mapping):
                scope, point = narrower, found
                break
    return {name: point[variable(name)] for name in names}
