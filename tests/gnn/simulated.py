"""A simulated GPU: meta tensors that wrap host values, so that whole runs work on them.

It rejects what CUDA rejects (mixed devices, NumPy on device memory) and records each operation that would synchronise.
Its graphs replay as CUDA's do: the same operations on the same memory, with no Python in between.
"""

import sys
import warnings
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from nodelore.gnn import devices, self_check
from nodelore.gnn.devices import choose_device

DEVICE, CPU = torch.device("meta"), torch.device("cpu")
aten = torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_SYNCHRONISING = {aten._linalg_check_errors, aten.isin, aten.equal, aten.masked_select}


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host_tensor):
        layout = {
            "strides": host_tensor.stride(),
            "storage_offset": host_tensor.storage_offset(),
            "dtype": host_tensor.dtype,
        }
        tensor = torch.Tensor._make_wrapper_subclass(cls, host_tensor.shape, device=DEVICE, **layout)
        tensor.host_tensor = host_tensor
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError(f"{func} ran after the simulation")

    def __repr__(self):
        return f"DeviceTensor({self.host_tensor})"


def _unwrap_tensors(tree):
    return tree_map_only(DeviceTensor, lambda tensor: tensor.host_tensor, tree)


def _is_synchronising(func, args, kwargs):
    """Return whether `func` must read device values on the host."""
    if func.overloadpacket in _INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    if func.overloadpacket is aten.repeat_interleave:
        return kwargs.get("output_size") is None
    tagged = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
    return bool(tagged) or func.overloadpacket in _SYNCHRONISING


class _FunctionInterceptor(TorchFunctionMode):
    """Simulates the calls that bypass torch's dispatcher."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in (torch.tensor, torch.as_tensor) and torch.device(kwargs.get("device") or CPU) == DEVICE:
            return func(*args, **kwargs | {"device": None}).to(DEVICE)
        if args and isinstance(args[0], DeviceTensor):
            if func is torch.Tensor.tolist or (func is torch.Tensor.numpy and kwargs.get("force")):
                return func(args[0].detach().cpu())
            if func is torch.Tensor.new_tensor:
                return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(DEVICE)
            if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
                index = args[1] if isinstance(args[1], tuple) else (args[1],)
                index = tuple(torch.as_tensor(part) if hasattr(part, "__len__") else part for part in index)
                value = [torch.as_tensor(operand, dtype=args[0].dtype) for operand in args[2:]]
                return func(args[0], index, *value)
        return func(*args, **kwargs)


class Simulation(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.synchronisations = []
        """The operations that have synchronised the host with the device."""
        self.replay_count, self.warns_on_sync = 0, False
        self.capturing_graph = None
        self.properties = SimpleNamespace(name="simulated GPU", major=7)
        """Too old for Triton, whose kernels cannot run on these tensors."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        reads_device = any(isinstance(tensor, DeviceTensor) for tensor in tensors)
        to_device = reads_device if kwargs.get("device") is None else kwargs["device"] == DEVICE
        if not (reads_device or to_device):
            return func(*args, **kwargs)

        host_tensors = [tensor for tensor in tensors if not isinstance(tensor, DeviceTensor)]
        if func.overloadpacket in {aten._to_copy, aten.copy_, *_INDEXING}:
            copies = bool(host_tensors) or not to_device
            assert func.overloadpacket not in _INDEXING or isinstance(args[0], DeviceTensor), "a host tensor is indexed"
        else:
            shape_only = func.overloadpacket.__name__.startswith("new_") or func.overloadpacket.__name__.endswith(
                "_like"
            )
            assert shape_only or all(tensor.ndim == 0 for tensor in host_tensors), (
                f"{func} mixes the host and the device"
            )
            copies = bool(host_tensors) and not shape_only  # A host scalar would be a constant of a graph.
        if copies or _is_synchronising(func, args, kwargs):
            self.synchronisations.append(str(func))
            if self.warns_on_sync:
                warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
            if self.capturing_graph:
                raise RuntimeError(f"{func}: operation not permitted when stream is capturing")

        inputs = _unwrap_tensors(args), _unwrap_tensors(kwargs) | ({"device": CPU} if "device" in kwargs else {})
        out = (
            self.capturing_graph.record_operation(func, *inputs)
            if self.capturing_graph
            else func(*inputs[0], **inputs[1])
        )
        if not to_device or (func is aten.copy_.default and not isinstance(args[0], DeviceTensor)):
            return out
        if out is None:
            return None
        return return_and_correct_aliasing(func, args, kwargs, tree_map_only(torch.Tensor, DeviceTensor, out))


class SimulatedCudaGraph:
    """A fake torch.cuda.CUDAGraph. A capture changes neither memory nor the generator."""

    def __init__(self, simulation):
        self._simulation, self._operations, self._saved_values = simulation, [], []

    def capture_begin(self, *_, **__):
        self._simulation.capturing_graph, self._rng_state = self, torch.get_rng_state()

    def record_operation(self, func, args, kwargs):
        arguments_by_name = (
            dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | kwargs
        )
        written = [
            argument.name for argument in func._schema.arguments if argument.alias_info and argument.alias_info.is_write
        ]
        if func is aten.native_batch_norm.default:  # Its schema does not declare these writes.
            written = ["running_mean", "running_var"]
        self._saved_values += [
            (tensor, tensor.clone())
            for tensor in tree_leaves([arguments_by_name.get(name) for name in written])
            if tensor is not None
        ]
        out = func(*args, **kwargs)
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            snapshot = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs, out))  # Shapes may change later.
            self._operations.append((func, *snapshot))
        return out

    def capture_end(self):
        self._simulation.capturing_graph = None
        torch.set_rng_state(self._rng_state)
        for tensor, original in reversed(self._saved_values):
            tensor.copy_(original)

    @torch.no_grad()
    def replay(self):
        self._simulation.replay_count += 1
        for func, args, kwargs, outputs in self._operations:
            for captured, new in zip(tree_leaves(outputs), tree_leaves(func(*args, **kwargs)), strict=True):
                if isinstance(captured, torch.Tensor):
                    captured.copy_(new)


def _choose_device(name):
    """Fall back outside a simulation, because a module first imported during one keeps this patch."""
    return DEVICE if name == "cuda" and devices.is_cuda(DEVICE) else choose_device(name)


@contextmanager
def _capture_graph(graph, *_, **__):
    graph.capture_begin()
    try:
        yield
    finally:
        graph.capture_end()


@contextmanager
def simulate_gpu(monkeypatch):
    """Map the device `cuda` to the simulated device within the context."""
    simulation, stream = Simulation(), SimpleNamespace(wait_stream=lambda _: None)
    fakes = {
        "CUDAGraph": lambda: SimulatedCudaGraph(simulation),
        "graph": _capture_graph,
        "get_device_properties": lambda _: simulation.properties,
        "graph_pool_handle": lambda: None,
        "Stream": lambda _: stream,
        "current_stream": lambda: stream,
        "stream": nullcontext,
        "device": nullcontext,
        "get_sync_debug_mode": lambda: "warn" if simulation.warns_on_sync else "default",
        "set_sync_debug_mode": lambda mode: setattr(simulation, "warns_on_sync", mode == "warn"),
    }
    with monkeypatch.context() as patch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*to a meta parameter")
        for name, fake in fakes.items():
            patch.setattr(torch.cuda, name, fake)
        for name, module in list(sys.modules.items()):
            if name.startswith(("nodelore.", "benchmarks.")) and vars(module).get("choose_device") is choose_device:
                patch.setattr(module, "choose_device", _choose_device)
        for module in (devices, self_check):
            patch.setattr(module, "is_cuda", lambda device: device == DEVICE)
        patch.setattr(devices, "passes_self_check", lambda *_: True)
        patch.setattr("nodelore.gnn.scale.memory_plan.get_free_memory", lambda _: 2**36)
        patch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda *_, **__: None)
        with _FunctionInterceptor(), simulation:
            yield simulation
