"""A compiled CUDA file: its kernels, their contracts, and their models."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from inbounds.analysis.kernel.device import H100, Device, typical_device
from inbounds.analysis.llvm import ir
from inbounds.analysis.llvm.debug import place_of
from inbounds.analysis.llvm.module import Module
from inbounds.analysis.proofs.frontends.contract.meaning import DEFAULT_MEMORY
from inbounds.analysis.proofs.frontends.contract.signature import blank_contract
from inbounds.analysis.proofs.frontends.contract.syntax import Contract, parse_contract
from inbounds.analysis.proofs.frontends.llvm.arguments import signature
from inbounds.analysis.proofs.frontends.llvm.kernel import Job, Translation, translate
from inbounds.analysis.proofs.frontends.llvm.places import Places
from inbounds.clang import names, toolchain
from inbounds.clang.comments import MARK, Comment, contract_comments
from inbounds.clang.driver import CompilerError, Unit, compile_to_llvm
from inbounds.clang.flags import Flags, build_command
from inbounds.indexing.errors import ArgumentError, Source, Span

_MOST_LISTED = 40  # kernels in a message
_LEAST_SHARED_BYTES = 48 << 10  # that any GPU gives a block
_CHOSEN = "inbounds_chosen_kernel"
_INSTANCE = re.compile(r"[\w:]+<[\w\s:<>,()*&+\-\[\]]*>")
_SYSTEM_FOLDERS = ("/usr/include", "/usr/lib/gcc")


@dataclass(frozen=True)
class Request:
    """Which kernels of which file to read, and how."""

    file: str | Source
    kernel: str | None = None
    contract: Source | None = None
    flags: Sequence[str] = ()
    database: str | None = None  # compile_commands.json, or its folder
    memory: int = DEFAULT_MEMORY
    arch: str | None = None


class Subject(NamedTuple):
    symbol: str
    contract: Contract


class CudaFile:
    def __init__(self, request: Request) -> None:
        self.request = request
        self._unit, self.device = _unit(request)
        self.source = request.file if isinstance(request.file, Source) else _read(request.file, request.file)
        self._load("")
        self.chosen = list(self.module.kernels) if request.kernel is None else self._choose(request.kernel)

    def _load(self, epilogue: str) -> None:
        self.module = Module(
            Source(compile_to_llvm(self._unit, epilogue), f"<LLVM IR of {self.source.name}>")
        )
        self.places = Places(self.module, self._user_source)
        self._signatures = {symbol: names.demangled(symbol) for symbol in self.module.kernels}

    # Kernels

    def name(self, symbol: str) -> str:
        """An overloaded kernel's has its parameters too."""
        name = names.short_name(self._signatures[symbol])
        others = (each for other, each in self._signatures.items() if other != symbol and name in each)
        is_overloaded = any(names.short_name(each) == name for each in others)
        return self._signatures[symbol][self._signatures[symbol].index(name) :] if is_overloaded else name

    def _choose(self, wanted: str) -> list[str]:
        if found := self._named(wanted):
            if len(found) > 1:
                raise ArgumentError(
                    f"{wanted} names several kernels; pass one to --kernel:{self._listed(found)}"
                )
            return found
        template, _, arguments = wanted.strip().partition("<")
        instances, why = self._named(template), ""
        # The file may not use this instance, or may spell it otherwise.
        if _INSTANCE.fullmatch(wanted.strip()):
            templates = {names.template_name(self._signatures[each]) for each in instances}
            qualified = templates.pop() if len(templates) == 1 else template
            try:
                return [self._instantiated(f"{qualified}<{arguments}")]
            except CompilerError as error:
                why = "".join(f" ({each})" for each in re.findall(r"error: (.*)", error.message)[:1])
        offer = self._offer(instances or self.module.kernels)
        raise ArgumentError(f"{self.source.name} has no kernel {wanted}{why}. {offer}")

    def _named(self, wanted: str) -> list[str]:
        """The kernels that it names most exactly."""
        spellings = {symbol: [symbol, *names.spellings(each)] for symbol, each in self._signatures.items()}
        wanted = names.normalised(wanted)
        for column in zip(*spellings.values(), strict=True):
            if found := [symbol for symbol, each in zip(spellings, column, strict=True) if each == wanted]:
                return found
        return []

    def _instantiated(self, instance: str) -> str:
        self._load(f'extern "C" {{ __device__ void* {_CHOSEN} = (void*)&{instance}; }}\n')
        pointer = self.module.variable(_CHOSEN)
        target = pointer.initializer if pointer else None
        if not isinstance(target, ir.Symbol) or target.name not in self._signatures:
            raise CompilerError("error: it is no __global__ function with a body")
        return target.name

    def _offer(self, symbols: Sequence[str]) -> str:
        if not symbols:
            return "It compiles no kernel; name an instance of a template as in --kernel 'scale<float>'"
        return f"It has:{self._listed(symbols)}"

    def _listed(self, symbols: Sequence[str]) -> str:
        lines = [self.name(symbol) for symbol in symbols[:_MOST_LISTED]]
        lines += [f"and {len(symbols) - _MOST_LISTED} more"] if len(symbols) > _MOST_LISTED else []
        return "".join(f"\n  {line}" for line in lines)

    # Contracts

    @cached_property
    def comments(self) -> dict[Comment, list[str]]:
        """Each contract in this file or in a chosen kernel's, and the chosen kernels that it is for."""
        lines: dict[Source, dict[str, int]] = {self.source: {}}  # on which each kernel's name stands
        for symbol in self.chosen:
            if head := self.places.at(place_of(self.module, self.module.subprogram(symbol))):
                lines.setdefault(head.source, {})[symbol] = head.line
        return {
            comment: [symbol for symbol, line in kernels.items() if line in comment.lines]
            for source, kernels in lines.items()
            for comment in contract_comments(source)
        }

    def subjects(self) -> list[Subject]:
        if (given := self.request.contract) is None:
            found = [
                Subject(symbol, comment.contract())
                for comment, symbols in self.comments.items()
                for symbol in symbols
            ]
            if not found:
                raise ArgumentError(self._how_to_write_a_contract())
            return found
        contract = parse_contract(Span(given, 0, len(given.text)))
        if len(self.chosen) != 1:
            raise ArgumentError(
                f"say with --kernel which kernel the contract is for. {self._offer(self.chosen)}"
            )
        return [Subject(self.chosen[0], contract)]

    def _how_to_write_a_contract(self) -> str:
        if not self.chosen:
            return f"there is nothing to prove in {self.source.name}. {self._offer(())}"
        passed = signature(self.module, self.chosen[0], self.places)
        first, *others = blank_contract([argument for each in passed for _, argument in each.scalars])
        blank = "\n".join([f"  // {MARK} {first}", *(f"  //   {line}" for line in others)])
        advice = f"Fill this in above {self.name(self.chosen[0])}, or pass it to --contract:\n{blank}"
        if len(self.chosen) == 1:
            return f"{self.name(self.chosen[0])} has no contract. {advice}"
        listing = f"no kernel of {self.source.name} has a contract. {self._offer(self.chosen)}"
        return f"{listing}\n{advice}\n--kernel picks another."

    def translate(self, subject: Subject, **options: Any) -> Translation:
        """`options` are the last fields of a `Job`."""
        symbol, contract = subject
        job = Job(
            self.module, symbol, self.name(symbol), contract, self.places, self.request.memory, self.device
        )
        return translate(replace(job, **options))

    # Sources

    @cached_property
    def _system_folders(self) -> list[Path]:
        tools = toolchain.find()
        own = Path(tools.clang).resolve().parents[1] / "lib" / "clang"
        return [
            Path(each).resolve() for each in (tools.headers, own, Path(__file__).parent, *_SYSTEM_FOLDERS)
        ]

    def _user_source(self, file: str) -> Source | None:
        path = Path(self._unit.directory, file).resolve()
        if path.name == "<stdin>":
            return self.source if self._unit.text is not None else None
        if path == Path(self._unit.path).resolve():
            return self.source
        if any(map(path.is_relative_to, self._system_folders)) or not path.is_file():
            return None
        return _read(
            str(path), os.path.relpath(path) if path.is_relative_to(Path.cwd().resolve()) else str(path)
        )


def _read(path: str, name: str) -> Source:
    """Bytes that are not UTF-8 can stand only in comments and strings, where they do no harm."""
    try:
        return Source(Path(path).read_text(encoding="utf-8-sig", errors="replace"), name)
    except OSError as error:
        raise ArgumentError(f"cannot read {name}: {error.strerror}") from None


def _unit(request: Request) -> tuple[Unit, Device]:
    flags = Flags()
    if isinstance(request.file, Source):
        unit = Unit("<stdin>", text=request.file.text)
    else:
        unit = Unit(os.path.abspath(request.file) if request.database else request.file)
    if request.database is not None:
        words, directory = build_command(request.database, unit.path)
        flags.add(words, directory, keeps_unknown=False)
        unit = replace(unit, directory=directory)
    flags.add(request.flags, unit.directory, keeps_unknown=True)
    if request.arch is not None:
        device = typical_device(request.arch)
    else:
        try:
            device = typical_device(f"sm_{flags.capability or H100.capability}")
        except ArgumentError:  # its limits are not known
            device = replace(H100, capability=flags.capability or 0, shared_bytes=_LEAST_SHARED_BYTES)
    return replace(unit, flags=tuple(flags.words), arch=device.arch), device
