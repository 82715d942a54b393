"""The options that decide a plan, for every subcommand that makes one."""

from __future__ import annotations

import argparse
from contextlib import suppress
from typing import TYPE_CHECKING

from inbounds.analysis.kernel.device import H100, Device, typical_device
from inbounds.indexing.errors import BackendError
from inbounds.runtime import gpus, triton

if TYPE_CHECKING:
    from inbounds.analysis.hlo.module import Module
    from inbounds.analysis.kernel.plan import Plan


def add_planning_arguments(parser: argparse.ArgumentParser, *, arch: bool = True) -> None:
    parser.add_argument("--deterministic", action="store_true", help="give the same bits on every run")
    parser.add_argument("--schedule", metavar="NAME", help="force this schedule on every scatter")
    if arch:
        parser.add_argument(
            "--arch", help="plan for a GPU such as sm_80 (default: this machine's, or an H100)"
        )
        parser.add_argument(
            "--triton",
            action=argparse.BooleanOptionalAction,
            help="give dots kernels of tiles (default: if Triton is installed)",
        )


def device_from(options: argparse.Namespace) -> Device:
    if options.arch is not None:
        return typical_device(options.arch)
    with suppress(BackendError):
        return gpus.find_gpu().device
    return H100


def plan_from(options: argparse.Namespace, module: Module) -> Plan:
    """What `compile` would run with these options."""
    from inbounds.emitters.planner import plan_module

    tiles = triton.installed() is not None if options.triton is None else options.triton
    settings = {"deterministic": options.deterministic, "schedule": options.schedule, "triton": tiles}
    return plan_module(module, device_from(options), **settings)
