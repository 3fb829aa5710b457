"""Files of images for tests."""

import cv2
import numpy as np

from widend import recordio

BOXES = [2, 5, 0, 0.1, 0.2, 0.6, 0.7]


def photo(seed=0, height=37, width=53):
    noise = np.random.RandomState(seed).randint(0, 256, (9, 12, 3)).astype("uint8")
    return cv2.resize(noise, (width, height))


def encoded(rgb, kind=".png"):
    return cv2.imencode(kind, rgb[..., ::-1])[1].tobytes()


def write_records(stem, samples):
    """Writes pairs of label and RGB pixels, with ids from 10, and returns the records' path."""
    with recordio.MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "w") as file:
        for key, (label, rgb) in enumerate(samples, 10):
            file.write_idx(key, recordio.pack((0, label, key, 0), encoded(rgb)))
    return f"{stem}.rec"
