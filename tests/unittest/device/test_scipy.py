"""SciPy's BLAS, LAPACK and FFT: other builds of them, and little room for them."""

import shutil
import subprocess

import pytest

from support.helpers import ROOT, linux_only, run_python

CAPSULES = """
        import ctypes
        from ctypes import c_char_p, c_int32, c_int64, c_void_p, py_object, pythonapi as api
        from scipy.linalg import cython_blas, cython_lapack
        api.PyCapsule_New.restype, api.PyCapsule_GetPointer.restype = py_object, c_void_p
        kept = []
        def capsules_with(name):
            return (cython_blas if name in cython_blas.__pyx_capi__ else cython_lapack).__pyx_capi__
        def original(name):
            capsule = capsules_with(name)[name]
            signature = mx._native._hooks.signature_of(capsule)
            return api.PyCapsule_GetPointer(py_object(capsule), signature.encode()), signature
        def replace(name, function, signature):
            kept.extend([function, text := signature.encode()])
            address = ctypes.cast(function, c_void_p)
            capsules_with(name)[name] = api.PyCapsule_New(address, text, None)
"""


@pytest.mark.parametrize("integer", ["int64_t", "__pyx_t_5scipy_6linalg_11cython_blas_blas_int"])
def test_a_blas_with_64_bit_integers(integer):
    run_python(
        f"""{CAPSULES}
        calls = set()
        def widen(name):
            address, signature = original(name)
            types = signature[6:-1].split(", ")
            prototype = ctypes.CFUNCTYPE(None, *[c_void_p] * len(types))
            def call(*addresses):
                calls.add(name)
                def numbers(i, count=1):
                    return np.ctypeslib.as_array((c_int64 * count).from_address(addresses[i]))
                # Where the array of integers is, and which argument gives its length.
                lists = {{"dgetrf": (4, 0), "dgetrs": (5, 1), "dsyevd": (8, 9)}}
                position, length = lists.get(name, (None, None))
                wide = {{
                    i: numbers(i, numbers(length)[0] if i == position else 1)
                    for i, c_type in enumerate(types) if c_type == "int *"
                }}
                narrow = {{i: values.astype("int32") for i, values in wide.items()}}
                if name == "dgemm" and any((wide[i] != narrow[i]).any() for i in wide):
                    return
                prototype(address)(
                    *(narrow[i].ctypes.data if i in wide else a for i, a in enumerate(addresses))
                )
                for i in wide:
                    wide[i][:] = narrow[i]
            replace(name, prototype(call), signature.replace("int *", "{integer} *"))
        names = {{"d" + name for name in mx._scipy._ARGUMENTS}}
        for name in [*names, "ilaver"]:
            widen(name)

        a = np.random.default_rng(0).normal(size=(2, 40, 40))
        s = a @ a.transpose(0, 2, 1) + np.eye(40)
        x, y = (nd.array(m, dtype="float64") for m in (a, s))
        factor, (q, low) = nd.linalg.potrf(y), nd.linalg.gelqf(x)
        for got, want in [
            (nd.batch_dot(x, x), a @ a),
            (nd.linalg.inverse(x), np.linalg.inv(a)),
            (nd.linalg.det(x), np.linalg.det(a)),
            (nd.linalg.trsm(factor, x), np.linalg.solve(np.linalg.cholesky(s), a)),
            (nd.batch_dot(low, q), a),
            (nd.linalg.syevd(y)[1], np.linalg.eigvalsh(s)),
        ]:
            np.testing.assert_allclose(got.asnumpy(), want, rtol=1e-8, atol=1e-8)
        assert names <= calls
        try:
            nd.linalg.potrf(-y)
        except mx.MXNetError as error:
            assert "positive definite" in str(error)
        else:
            raise AssertionError("LAPACK's status was lost")
        """
    )


def test_a_routine_with_another_signature_is_refused():
    run_python(
        f"""{CAPSULES}
        address, usual = original("sgemm")
        x = nd.ones((64, 64), dtype="float16")  # float32 has kernels of its own.
        for signature in (
            usual.replace("int *", "short *"),
            usual.replace("int *", "int64_t *", 1),
            usual.replace("_s *", "_d *"),
            usual.replace("void (", "void (int, "),
            usual.replace("*)", "*, int *)"),
        ):
            replace("sgemm", address, signature)
            try:
                nd.dot(x, x)
            except mx.MXNetError as error:
                assert "`sgemm`" in str(error) and signature in str(error)
            else:
                raise AssertionError(signature)
        replace("sgemm", address, usual.replace("int *", "blas_int *"))
        assert float(nd.dot(x, x).mean()) == 64
        """
    )


@linux_only
def test_openblas_built_with_openmp(tmp_path):
    compiler = shutil.which("g++") or pytest.skip("needs GCC")
    source, mock = ROOT / "tests/unittest/data/openmp_blas_mock.cc", tmp_path / "mock.so"
    options = ["-std=c++17", "-shared", "-fPIC", "-fopenmp"]
    subprocess.run([compiler, *options, "-o", mock, source], check=True)
    run_python(
        f"""{CAPSULES}
        mock = ctypes.CDLL({str(mock)!r})
        replace("sgemm", mock.mock_sgemm, original("sgemm")[1])
        large, small = (nd.ones((n, n), dtype="float16") for n in (600, 40))
        assert float(nd.dot(large, large).min()) == float(nd.dot(small, small).max()) == 5
        assert mock.mock_most_threads() == 1
        assert mx._native._runtime.thread_count() == mock.omp_get_max_threads() == 3
        """,
        OMP_NUM_THREADS="3",
    )


@linux_only
@pytest.mark.measures_memory
@pytest.mark.parametrize("imported", ["os", "scipy.linalg, scipy.fft"])
def test_calls_near_the_address_space_limit_work_or_are_refused(imported):
    output = run_python(
        f"""
        import os, resource, signal, {imported}
        a, image = 4 * nd.eye(300), nd.ones((1, 8, 32, 32))
        filters = nd.ones((8, 8, 3, 3))
        half = a.astype("float16")
        calls = [
            (lambda: nd.dot(half, half)[9, 9], 16),
            (lambda: nd.linalg.potrf(a)[9, 9], 2),
            (lambda: nd.linalg.inverse(a)[9, 9], 0.25),
            (lambda: nd.contrib.fft(a)[0, 0], 4),
            (lambda: nd.Convolution(image, filters, nd.zeros(8), (3, 3), num_filter=8).max(), 72),
            (lambda: nd.dot(a, a)[9, 9], 16),
        ]
        for spare in (4, 24, 72, 150, 2048):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                limit = psutil.Process().memory_info().vms + spare * MIB
                resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
                assert float((a + a).sum()) == 2400  # On fewer threads, if need be.
                results = ""
                for call, want in calls:
                    try:
                        assert float(call()) == want
                        results += "+"
                    except mx.MXNetError as error:
                        assert isinstance(error, MemoryError), error
                        results += "-"
                print(results, flush=True)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0, spare
        """,
        OMP_NUM_THREADS="4",
    ).split()
    assert output[0][:3] == "---" and output[-1] == "++++++"
