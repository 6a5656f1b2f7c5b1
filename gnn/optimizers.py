"""torch's optimizers without their torch.compile guards, which import `torch._dynamo` and add a second to every job.

`inspect.unwrap` returns an undecorated method unchanged, so this still works if torch removes the decorators.
"""

from inspect import unwrap

import torch
from torch import optim


class _EagerOptimizer(optim.Optimizer):
    add_param_group = unwrap(optim.Optimizer.add_param_group)
    load_state_dict = unwrap(optim.Optimizer.load_state_dict)
    state_dict = unwrap(optim.Optimizer.state_dict)
    zero_grad = unwrap(optim.Optimizer.zero_grad)


class Adam(_EagerOptimizer, optim.Adam):
    step = torch.no_grad()(unwrap(optim.Adam.step))


class LBFGS(_EagerOptimizer, optim.LBFGS):
    pass
