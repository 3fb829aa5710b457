"""The names of automatic mixed precision. Programs may import them, but cannot switch it on."""

from widend.contrib.amp import amp
from widend.contrib.amp.amp import *  # noqa: F403

__all__ = ["amp"]
__all__ += amp.__all__
