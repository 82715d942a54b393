"""Makes `torch.compile` take a call whole, and run it only when it traces the derivatives too.

Its own reading of an autograd function knows no forward mode. It runs this import for real, which is why the
slow `torch._dynamo` is needed only once something is being compiled.
"""

import torch

from inbounds.arrays import torch_ops

call = torch.compiler.allow_in_graph(torch_ops.call_visibly)
