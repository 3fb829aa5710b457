"""Files of the dtypes that widend stores but hardly computes with."""

import pickle

import ml_dtypes
import numpy as np
import pytest
import safetensors

from support.helpers import refused
from widend import nd

# Their names in .safetensors, and their numbers in .params.
DTYPES = {
    np.int16: ("I16", 8),
    np.uint16: ("U16", 9),
    np.uint32: ("U32", 10),
    np.uint64: ("U64", 11),
    ml_dtypes.float8_e4m3fn: ("F8_E4M3", 32),
    ml_dtypes.float8_e5m2: ("F8_E5M2", 33),
}
EVERY_BYTE = bytes(range(256))


def has_every_byte(array, dtype):
    assert array.dtype == dtype and array.asnumpy().tobytes() == EVERY_BYTE


def array_of(dtype):
    return nd.from_numpy(np.frombuffer(EVERY_BYTE, dtype).copy())


@pytest.mark.parametrize("dtype", DTYPES)
def test_safetensors_params_and_pickles(dtype, tmp_path):
    for name in ("a.safetensors", "a.params"):
        nd.save(tmp_path / name, {"x": array_of(dtype)})
        for mode in (None, "r"):
            has_every_byte(nd.load(tmp_path / name, mode)["x"], dtype)
    ((_, theirs),) = safetensors.deserialize((tmp_path / "a.safetensors").read_bytes())
    code = int.from_bytes((tmp_path / "a.params").read_bytes()[52:56], "little")
    assert (theirs["dtype"], code) == DTYPES[dtype] and theirs["data"] == EVERY_BYTE
    has_every_byte(pickle.loads(pickle.dumps(array_of(dtype))), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_numpys_files(dtype, tmp_path):
    if not issubclass(dtype, np.integer):
        for name in ("a.npy", "a.npz"):
            with refused(ValueError, "NumPy's files cannot hold float8"):
                nd.save(tmp_path / name, array_of(dtype))
        return
    nd.save(tmp_path / "a.npy", array_of(dtype))
    values = np.load(tmp_path / "a.npy")
    assert values.dtype == dtype and values.tobytes() == EVERY_BYTE
    np.savez(tmp_path / "a.npz", little=values, big=values.astype(values.dtype.newbyteorder(">")))
    for loaded in nd.load(tmp_path / "a.npz").values():
        has_every_byte(loaded, dtype)
