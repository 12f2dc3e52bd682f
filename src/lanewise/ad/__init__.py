"""Derivatives of whole programs: reverse and forward mode, second derivatives, and layers for PyTorch and JAX."""

from ._custom import grad_for, grad_replaced, no_grad
from ._forward import FwdMode
from ._jax import jax_function
from ._second_order import hessian_vector_product
from ._tape import Tape, clear_all_gradients
from ._torch import torch_function

__all__ = [
    "FwdMode",
    "Tape",
    "clear_all_gradients",
    "grad_for",
    "grad_replaced",
    "hessian_vector_product",
    "jax_function",
    "no_grad",
    "torch_function",
]
