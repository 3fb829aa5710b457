"""Modules, which train symbols and predict with them. It is also `mx.mod`."""

from widend.module._base_module import BaseModule
from widend.module._bucketing_module import BucketingModule
from widend.module._module import Module
from widend.module._python_module import PythonLossModule, PythonModule
from widend.module._sequential_module import SequentialModule

__all__ = [
    "BaseModule",
    "BucketingModule",
    "Module",
    "PythonLossModule",
    "PythonModule",
    "SequentialModule",
]
