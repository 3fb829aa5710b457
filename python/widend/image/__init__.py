"""Reading, changing and batching images. Decoding and resizing need the extra `image`."""

from widend.image import detection, image
from widend.image.detection import *  # noqa: F403
from widend.image.image import *  # noqa: F403

__all__ = ["det", "detection", "image"]
__all__ += detection.__all__
__all__ += image.__all__

det = detection
