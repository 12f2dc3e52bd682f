"""Derivatives of whole programs: `Tape` for reverse mode, `FwdMode` for forward mode, and a bridge to PyTorch."""

from ._custom import grad_for, grad_replaced, no_grad
from ._forward import FwdMode
from ._tape import Tape, clear_all_gradients
from ._torch import torch_function

__all__ = ["FwdMode", "Tape", "clear_all_gradients", "grad_for", "grad_replaced", "no_grad", "torch_function"]
