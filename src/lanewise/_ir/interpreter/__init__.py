"""A slow, plain interpreter of the IR at any stage. Tests compare what it gives before and after each pass.

It also checks what the IR claims: the range of each value, and the alignment, bounds and owner of each access.
"""

from .faults import UNDEFINED, CheckFailedError, InterpreterError
from .memory import Memory, Storage
from .scalars import evaluate
from .scheduler import ORDERS, Interpreter
from .trees import Trees

__all__ = [
    "ORDERS",
    "UNDEFINED",
    "CheckFailedError",
    "Interpreter",
    "InterpreterError",
    "Memory",
    "Storage",
    "Trees",
    "evaluate",
]
