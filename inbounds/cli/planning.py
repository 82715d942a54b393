"""The options that decide a plan, for every subcommand that makes one."""

from __future__ import annotations

import argparse
from contextlib import suppress
from typing import TYPE_CHECKING

from inbounds.analysis.kernel.device import H100, Device, typical_device
from inbounds.cli.mapping import add_size_argument, sizes_from
from inbounds.indexing.errors import ArgumentError, BackendError
from inbounds.runtime import gpus, triton

if TYPE_CHECKING:
    from inbounds.analysis.hlo.module import Module
    from inbounds.analysis.kernel.plan import Plan


def add_planning_arguments(parser: argparse.ArgumentParser, *, arch: bool = True) -> None:
    parser.add_argument("--deterministic", action="store_true", help="give the same bits on every run")
    parser.add_argument("--schedule", metavar="NAME", help="force this schedule on every scatter")
    if arch:
        add_arch_argument(parser)
        add_size_argument(parser)
        parser.add_argument(
            "--triton",
            action=argparse.BooleanOptionalAction,
            help="give dots kernels of tiles (default: if Triton is installed)",
        )


def add_arch_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arch", help="plan for a GPU such as sm_80 (default: this machine's, or an H100)")


def device_from(options: argparse.Namespace) -> Device:
    if options.arch is not None:
        return typical_device(options.arch)
    with suppress(BackendError):
        return gpus.find_gpu().device
    return H100


def plan_from(options: argparse.Namespace, module: Module) -> Plan:
    """What `compile` would run with these options."""
    from inbounds.analysis.hlo.size_classes import SizeClasses
    from inbounds.emitters.planner import plan_module

    tiles = triton.installed() is not None if options.triton is None else options.triton
    settings = {"deterministic": options.deterministic, "schedule": options.schedule, "triton": tiles}
    classes, values = SizeClasses(module), sizes_from(options)
    for name in values.keys() - set(classes.names):
        raise ArgumentError(f"the program has no size named {name!r}")
    return plan_module(module, device_from(options), sizes=classes.of(values) if values else None, **settings)
