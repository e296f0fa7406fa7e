"""A GPU that is not there. The CPU does the arithmetic, and what a real one forbids is a `Fault`.

It sees each call of torch's Python interface, so not the operations inside a backward pass.
"""

import threading
import weakref
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from photoncraft.device_thread import on_device
from photoncraft.motion import smoothing
from photoncraft.networks._kernels import gpu

WAITS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique"}
FROM_HOST_VALUES = {"tensor", "as_tensor", "new_tensor"}
INDEXING = {"__getitem__", "__setitem__"}
BOOKKEEPING = {"__set__", "_has_compatible_shallow_copy_type", "_parse_to", "device"}


class Fault(Exception):
    """No handler in the product may mistake this for a device's own error."""


class SimulatedGpu(TorchFunctionMode):
    """Marks the storage of tensors as the device's. It acts on each thread that enters it."""

    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind, 0)
        self.memory = 80 * 2**30
        self.used = 0
        self.peak = 0
        self.waits = 0
        self.replays = 0
        self.is_in_graph = False
        self._thread = on_device(self.device, threading.get_ident)
        self._storages = set()

    def holds(self, value):
        return isinstance(value, Tensor) and value.untyped_storage()._cdata in self._storages

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__name__
        if name in BOOKKEEPING:
            return function(*args, **kwargs)
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu"):
            return self._moved(name, *args, **kwargs)
        if name == "pin_memory":
            return args[0]
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        is_read = any(map(self.holds, tensors))
        target = kwargs.pop("device", None)
        is_written = is_read if target is None else torch.device(target).type != "cpu"
        if name == "copy_":
            is_written = self.holds(args[0])
            if self.holds(args[1]) != is_written:
                self._wait("a copy between host and device")
        elif is_read:
            self._check(name, tensors, args, kwargs)
        result = function(*args, **kwargs)
        if is_written and name in FROM_HOST_VALUES and not self.holds(result):
            self._wait("a copy from the host")
            result = result.clone()
        if is_written:
            for leaf in tree_leaves(result):
                self._adopt(leaf)
        return result

    def _attribute(self, getter, tensor):
        if not self.holds(tensor):
            return getter(tensor)
        own = {"device": self.device, "is_cpu": False, f"is_{self.device.type}": True}
        name = getter.__self__.__name__
        return own[name] if name in own else getter(tensor)

    def _moved(self, name, tensor, *args, **kwargs):
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor):
            is_target = self.holds(args[0])
        elif device is None:
            is_target = name == "to" and self.holds(tensor)
        else:
            is_target = device.type != "cpu"
        crosses = is_target != self.holds(tensor)
        if crosses and non_blocking and self.device.type == "mps":
            raise Fault("an Apple GPU may make a non-blocking copy after the memory is freed")
        if crosses and (self.is_in_graph or not non_blocking):
            self._wait("a copy between host and device")
        result = tensor.to(dtype or tensor.dtype, copy=crosses)
        if is_target:
            self._adopt(result)
        return result

    def _check(self, name, tensors, args, kwargs):
        if name == "__array__" or (name == "numpy" and not kwargs.get("force")):
            raise Fault("NumPy cannot read a device's tensor")
        if name in WAITS or name == "numpy" or name.startswith("linalg_"):
            self._wait(name)
        if name.endswith("_") and not name.startswith("__"):
            self._check_thread()
        indices = []
        if name in INDEXING and self.holds(args[0]):
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            if any(map(self._is_waited_for, indices)):
                self._wait("an index from the host, or a mask")
        for tensor in tensors:
            is_index = any(tensor is index for index in indices)
            if tensor.ndim and not is_index and not self.holds(tensor):
                raise Fault(f"mixed devices in {name}")
        if name in INDEXING and not self.holds(args[0]):
            raise Fault(f"mixed devices in {name}")

    def _is_waited_for(self, index):
        if self.holds(index):
            return index.dtype == torch.bool
        return isinstance(index, Tensor | np.ndarray | list)

    def _wait(self, cause):
        self._check_thread()
        if self.is_in_graph:
            raise Fault(f"a wait inside a graph: {cause}")
        self.waits += 1

    def _check_thread(self):
        if threading.get_ident() != self._thread:
            raise Fault(f"device work on another thread: {threading.current_thread().name}")

    def _adopt(self, value):
        if not isinstance(value, Tensor) or self.holds(value):
            return
        self._check_thread()
        if value.dtype in (torch.float64, torch.complex128):
            raise Fault("float64 on the device")
        storage = value.untyped_storage()
        if self.used + storage.nbytes() > self.memory:
            raise torch.OutOfMemoryError("The simulated GPU is out of memory.")
        self._storages.add(storage._cdata)
        self.used += storage.nbytes()
        self.peak = max(self.peak, self.used)
        weakref.finalize(storage, self._free, storage._cdata, storage.nbytes())

    def _free(self, key, size):
        self._storages.discard(key)
        self.used -= size


class _Graph:
    """Like a real one it runs nothing when it is recorded, and may not wait when it is replayed."""

    def __init__(self, simulation, function):
        self._simulation = simulation
        self._function = function

    def replay(self, tensors):
        self._simulation.replays += 1
        self._simulation.is_in_graph = True
        try:
            return self._function(*tensors)
        finally:
            self._simulation.is_in_graph = False


@contextmanager
def simulated(kind):
    """Make "cuda" or "mps" available, without Triton."""
    simulation = SimulatedGpu(kind)
    stand_ins = {
        "torch.Tensor.record_stream": lambda tensor, stream: None,
        "torch.cuda.is_available": lambda: kind == "cuda",
        "torch.cuda.current_device": lambda: 0,
        "torch.cuda.get_device_name": lambda device: "simulated",
        "torch.cuda.mem_get_info": lambda device: (simulation.memory - simulation.used, 0),
        "torch.cuda.memory_reserved": lambda device: 0,
        "torch.cuda.memory_allocated": lambda device: 0,
        "torch.cuda.current_stream": lambda device: _Stream(),
        "torch.cuda.stream": lambda stream: ExitStack(),
        "torch.backends.mps.is_available": lambda: kind == "mps",
        "torch.mps.recommended_max_memory": lambda: simulation.memory,
        "torch.mps.current_allocated_memory": lambda: simulation.used,
        "photoncraft.transfers._stream": lambda device, direction: _Stream(),
        "photoncraft.networks._kernels.gpu.find_spec": lambda name: None,
        "photoncraft.networks._kernels.gpu._record": lambda work, _: _Graph(simulation, work),
    }
    with ExitStack() as exits:
        for name, stand_in in stand_ins.items():
            exits.enter_context(mock.patch(name, stand_in))
        # These hold things for a device.
        for cached in (smoothing._windows, smoothing._weight_inside, gpu.flux_for):
            cached.cache_clear()
            exits.callback(cached.cache_clear)
        on_device(simulation.device, simulation.__enter__)
        exits.callback(on_device, simulation.device, simulation.__exit__, None, None, None)
        yield exits.enter_context(simulation)


class _Stream:
    """Also its own event. The CPU has always finished."""

    def wait_stream(self, other):
        pass

    def record_event(self):
        return self

    def synchronize(self):
        pass
