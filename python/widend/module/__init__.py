"""Modules, which train symbols and predict with them. It is also `mx.mod`."""

from widend.module.base_module import BaseModule
from widend.module.bucketing_module import BucketingModule
from widend.module.module import Module
from widend.module.python_module import PythonLossModule, PythonModule
from widend.module.sequential_module import SequentialModule

__all__ = [
    "BaseModule",
    "BucketingModule",
    "Module",
    "PythonLossModule",
    "PythonModule",
    "SequentialModule",
]
