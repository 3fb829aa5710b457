"""Lets threadpoolctl set our thread count for all Python threads; OpenMP's is for one alone."""

import ctypes


def register() -> None:
    """Does nothing unless threadpoolctl 3.2 or later is installed."""
    try:
        from threadpoolctl import LibController, register
    except ImportError:
        return

    class WidendController(LibController):  # type: ignore[misc]
        user_api, internal_api = "openmp", "widend"
        filename_prefixes = ("libwidend",)
        check_symbols = ("widend_set_num_threads",)

        def get_num_threads(self) -> int:
            self.dynlib.widend_get_num_threads.restype = ctypes.c_int64
            return int(self.dynlib.widend_get_num_threads())

        def set_num_threads(self, num_threads: int) -> None:
            self.dynlib.widend_set_num_threads(ctypes.c_int64(num_threads))

        def get_version(self) -> None:
            return None

    register(WidendController)
