"""A block's weights, with their gradients and their copies on each device."""

from widend.gluon._parameter import Constant, DeferredInitializationError, Parameter
from widend.gluon._parameter_dict import ParameterDict
from widend.nd import NDArray
from widend.symbol import Symbol

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict", "tensor_types"]

tensor_types = (Symbol, NDArray)
