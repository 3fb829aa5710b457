"""Optimizers, which keep the learning rate and the states around the `nd.*_update` operators."""

from widend.optimizer import contrib
from widend.optimizer._adaptive import FTML, LAMB, AdaDelta, AdaGrad, Adam, Adamax, Ftrl, RMSProp
from widend.optimizer._base import Optimizer, create, register
from widend.optimizer._composed import DCASGD, LARS, LBSGD, SGLD, Nadam, Test, ccSGD
from widend.optimizer._sgd import NAG, SGD, Signum
from widend.optimizer._updater import Updater, get_updater

__all__ = [
    "DCASGD",
    "FTML",
    "LAMB",
    "LARS",
    "LBSGD",
    "NAG",
    "SGD",
    "SGLD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "Adamax",
    "Ftrl",
    "Nadam",
    "Optimizer",
    "RMSProp",
    "Signum",
    "Test",
    "Updater",
    "ccSGD",
    "contrib",
    "create",
    "get_updater",
    "register",
]

# Saved states name these classes, so they must not name the private modules.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
