"""Files of a model's parameters."""

from widend.nd import load as load
from widend.nd import save as save
