"""Runs the backend's rewriting without Inductor, and compares a compiled function with the eager one."""

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes.post_grad import remove_noop_ops
from torch.testing import assert_close

import inbounds
from inbounds.arrays.lowering import lowered
from inbounds.torch_backend import operators
from inbounds.torch_backend.mutations import copy_endangered_outputs
from inbounds.torch_backend.report import Report
from inbounds.torch_backend.rewriting import rewrite


class Rewritten:
    """A backend that runs the rewritten graphs op by op, which spares Inductor's slow C++ compiler."""

    def __init__(self, takes_all=True):
        self.takes_all, self.reports, self.graphs = takes_all, [], []

    def __call__(self, module, inputs):
        def rewritten(module):
            remove_noop_ops(module.graph)  # as Inductor does first
            rewrite(module.graph, report := Report("model"), takes_all=self.takes_all)
            self.reports.append(report.of_scatters())
            module.graph.lint()
            module.recompile()
            return module

        def run(module, _):
            copy_endangered_outputs(module)
            self.graphs.append(module.graph)
            return torch._functorch.aot_autograd.make_boxed_func(module)

        return aot_autograd(
            fw_compiler=run,
            inference_compiler=lambda module, inputs: run(rewritten(module), inputs),
            partition_fn=lambda module, *rest, **more: min_cut_rematerialization_partition(
                rewritten(module), *rest, **more
            ),
            decompositions=select_decomp_table(),
            keep_inference_input_mutations=True,
        )(module, inputs)

    def calls(self, op):
        """The fusions whose graphs have this op."""
        nodes = [node for graph in self.graphs for node in graph.nodes if node.target is operators.fusion]
        return [node for node in nodes if f'["{op}",' in node.args[0]]


def on_reference(graph, examples, given, deterministic, donated):
    """Stands in for `running.prepared`. It compiles nothing, and uses sorted ids as a GPU does."""
    module = lowered(graph, graph.sizes([each.shape for each in examples], given))
    program = inbounds.compile(str(module), backend="reference")

    def run(arrays):
        results = program(*(each.detach() for each in arrays))
        return [arrays[0].copy_(results[0])] if donated else [each.contiguous().clone() for each in results]

    return run


def observed(function, inputs):
    """Its results, its inputs afterwards, and its gradients."""
    results = function(*inputs)
    results = list(results) if isinstance(results, tuple) else [results]
    leaves = [each for each in inputs if each.requires_grad]
    losses = [(each * each.detach().cos()).sum() for each in results]
    losses = [each for each in losses if each.requires_grad]
    gradients = torch.autograd.grad(losses, leaves, materialize_grads=True) if losses else ()
    return [*results, *inputs, *gradients]


def copied(inputs):
    return [each.detach().clone().requires_grad_(each.requires_grad) for each in inputs]


def assert_agrees(compiled, function, inputs, **tolerances):
    assert_close(observed(compiled, copied(inputs)), observed(function, copied(inputs)), **tolerances)
