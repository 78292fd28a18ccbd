"""Finds the build, and makes the device "cuda" work with or without a GPU."""

import ctypes
import functools
import os
import tempfile

import pytest
from support import BUILD, HAS_GPU, real_nvrtc

_cache = tempfile.TemporaryDirectory()
os.environ.setdefault("PLIANT_CACHE_DIR", _cache.name)


@functools.cache
def stand_ins():
    """The driver and NVRTC. A library that is loaded answers to its name, so pliant finds these."""
    os.environ.update(real_nvrtc())
    folder = BUILD / "tests/cuda_host"
    return ctypes.CDLL(folder / "libcuda.so.1"), ctypes.CDLL(folder / "libnvrtc.so.13")


def pytest_runtest_setup(item):
    # PyTorch, which the tests on models import, would find the stand-ins too.
    if not HAS_GPU and item.path.parent.name != "models":
        stand_ins()


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.param


class FakeCuda:
    """The counters and settings of the stand-ins, as attributes."""

    def _variable(self, name):
        driver, nvrtc = stand_ins()
        if name == "compiles":
            return ctypes.c_int.in_dll(nvrtc, "fake_nvrtc_compiles")
        kind = ctypes.c_size_t if name == "largest_allocation" else ctypes.c_int
        return kind.in_dll(driver, f"fake_cuda_{name}")

    def __getattr__(self, name):
        return self._variable(name).value

    def __setattr__(self, name, value):
        self._variable(name).value = value


@pytest.fixture
def fake_cuda():
    fake = FakeCuda()
    before = fake.capability, fake.largest_allocation
    yield fake
    fake.capability, fake.largest_allocation = before


# The first looks inside the stand-in driver, which a process can't hold beside a real one. The
# second needs PyTorch's CUDA, which the stand-in can't give.
collect_ignore = ["cuda/test_driver_calls.py" if HAS_GPU else "models/test_clients_on_gpu.py"]
