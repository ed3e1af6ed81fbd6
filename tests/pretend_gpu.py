"""A stand-in for CUDA's rules of placement. The arithmetic is the CPU's, so it shows no more."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
MAY_MIX = ("copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as")


def on_gpu(x):
    return getattr(x, "pretends", False)


def names_gpu(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def placed(result, gpu):
    for x in tree_leaves(result):
        if isinstance(x, Tensor):
            x.pretends = gpu
    return result


def moved(x, *args, **kwargs):
    gpu = on_gpu(x)
    dtype = x.dtype
    for target in (*args, *kwargs.values()):
        if isinstance(target, Tensor):
            gpu = on_gpu(target)
            dtype = target.dtype
        elif isinstance(target, str | torch.device):
            gpu = names_gpu(target)
        elif isinstance(target, torch.dtype):
            dtype = target
    return placed(x.to(dtype, copy=gpu != on_gpu(x)), gpu)


class PretendGPU(TorchFunctionMode):
    """Marks the tensors that would be on a GPU, and refuses what CUDA would refuse."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        gpu = any(map(on_gpu, tensors))
        if name == "__get__" and gpu:
            answers = {"device": GPU, "is_cuda": True, "is_cpu": False}
            if (attribute := getattr(function.__self__, "__name__", "")) in answers:
                return answers[attribute]
        if name in ("to", "cpu"):
            device = ["cpu"] if name == "cpu" else []
            return moved(*args, *device, **kwargs)
        if name in ("numpy", "__array__") and gpu:
            raise TypeError("A GPU tensor has no NumPy view.")
        if name == "_parse_to":
            return function(*args, **kwargs)
        if kwargs.get("device") is not None:
            gpu = names_gpu(kwargs["device"])
            kwargs["device"] = "cpu"
            return placed(function(*args, **kwargs).clone(), gpu)
        if name in ("__getitem__", "__setitem__") and on_gpu(args[0]):  # any index will do
            tensors = [x for x in (args[0], *args[2:]) if isinstance(x, Tensor)]
        if gpu and name not in MAY_MIX and any(x.dim() and not on_gpu(x) for x in tensors):
            raise RuntimeError(f"{name} got tensors on two devices.")
        if name == "__set__":
            args[0].pretends = on_gpu(args[1])
        if name in MAY_MIX:
            gpu = on_gpu(args[0])
        return placed(function(*args, **kwargs), gpu)
