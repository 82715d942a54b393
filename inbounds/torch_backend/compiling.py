"""Runs Inductor, with a pass of ours that takes the scatters out of each graph first."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config, list_mode_options
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files

from inbounds.analysis.progress import working
from inbounds.cli.progress import shown_on_terminal
from inbounds.coverage import Coverage
from inbounds.indexing.errors import ArgumentError
from inbounds.torch_backend import lowering, mutations
from inbounds.torch_backend.report import Report
from inbounds.torch_backend.rewriting import rewrite

Listener = Callable[[Coverage], object]

_HOOK = "joint_custom_post_pass"
_HERE = Path(__file__).parent
# What decides the text of a fusion, and what that text means.
_SOURCES = tuple(map(str, [*sorted(_HERE.glob("*.py")), _HERE.parent / "arrays" / "graph.py"]))

lowering.register()


def compile_with_inductor(
    module: Any, inputs: Sequence[Any], mode: str | None, options: Mapping[str, Any]
) -> Callable[..., Any]:
    settings = list_mode_options(mode or "default") | {key.replace("-", "_"): options[key] for key in options}
    strict, listener = settings.pop("strict", False), settings.pop("report", None)
    if listener is not None and not callable(listener):
        raise ArgumentError(f"the option report must be a function, such as print, but is {listener!r}")
    if unknown := sorted(settings.keys() - config.get_config_copy().keys()):
        raise ArgumentError(f"unknown option {unknown[0]!r}: give strict, report, or one of Inductor's")
    if listener is None and os.environ.get("INBOUNDS_REPORT") == "1":
        listener = Coverage.announce
    theirs = settings.get(_HOOK, getattr(config, _HOOK))
    earlier = theirs if isinstance(theirs, list | tuple) else [theirs] if theirs else []
    traced = torch._guards.TracingContext.get_traced_code()
    name, obstacle = traced[0].co_name if traced else "graph", lowering.obstacle(settings)
    settings[_HOOK] = _TakeScatters(earlier, bool(strict), obstacle, listener, name)
    # A graph that comes from PyTorch's cache is not traced, so there would be nothing to report.
    tracing = torch._functorch.config.patch({"enable_autograd_cache": False} if listener else {})
    with tracing:
        compiled: Callable[..., Any] = compile_fx(module, inputs, _generate_code, config_patches=settings)
    return compiled


def _generate_code(module: Any, *arguments: Any, **settings: Any) -> Any:
    """Inductor's slow part, which for a backward pass runs only when that is first needed."""
    mutations.copy_endangered_outputs(module)
    with shown_on_terminal(), working("inbounds: compiling with Inductor"):
        return compile_fx_inner(module, *arguments, **settings)


class _TakeScatters(CustomGraphPass):  # type: ignore[misc]
    def __init__(
        self, earlier: Sequence[Any], strict: bool, obstacle: str | None, listener: Listener | None, name: str
    ) -> None:
        self._earlier, self._strict, self._obstacle = earlier, strict, obstacle
        self._listener, self._name = listener, name

    def __call__(self, graph: Any) -> None:
        for users_pass in self._earlier:
            users_pass(graph)
        rewrite(graph, report := Report(self._name), takes_all=self._strict, obstacle=self._obstacle)
        if self._strict:
            report.of_scatters().require_all_taken()
        if self._listener and (coverage := report.of_all(graph)).ops:
            self._listener(coverage)

    def uuid(self) -> object:
        """Part of the key of PyTorch's caches. None turns them off."""
        theirs = [each.uuid() if isinstance(each, CustomGraphPass) else None for each in self._earlier]
        is_dynamic = not torch._dynamo.config.assume_static_by_default
        ours = get_hash_for_files(_SOURCES), self._strict, self._obstacle, is_dynamic
        return None if None in theirs else (*ours, *theirs)

    def __deepcopy__(self, _: object) -> _TakeScatters:
        """Inductor copies its settings, and a copy of the listener would hear the reports in its place."""
        return self
