"""A stand-in for a GPU, which computes on the CPU but keeps a GPU's rules about what may mix."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("mps")
_MAY_MIX = {"copy_", "__set__", "view_as", "_has_compatible_shallow_copy_type"}


class PretendGPU(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self._storages = {}  # They are kept alive, so that no address is used twice.
        self.operations = 0

    def holds(self, tensor):
        return tensor.untyped_storage()._cdata in self._storages

    def _claim(self, result):
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor):
                self._storages[tensor.untyped_storage()._cdata] = tensor.untyped_storage()
        return result

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        there = [self.holds(tensor) for tensor in tensors]
        if name == "to" and DEVICE in (*args[1:2], kwargs.get("device")):
            assert args[0].dtype != torch.float64, "MPS has no float64"
            return args[0] if there[0] else self._claim(args[0].clone())
        if kwargs.get("device") == DEVICE:
            return self._claim(function(*args, **kwargs | {"device": "cpu"}))
        if not any(there) or name in _MAY_MIX:
            return function(*args, **kwargs)
        if name == "cpu":
            return args[0].clone()
        if name == "__get__":
            result = function(*args)
            return DEVICE if isinstance(result, torch.device) else self._claim(result)
        assert name not in ("numpy", "__array__"), "a tensor on the GPU is no NumPy array"
        strays = [t for t, held in zip(tensors, there, strict=True) if not held and t.ndim]
        assert not strays, f"{name} got tensors on two devices"
        self.operations += 1
        return self._claim(function(*args, **kwargs))
