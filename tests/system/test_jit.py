"""Compiling without Numba's reference counting."""

import numpy as np
import pytest
from numba import TypingError

from whyrl.system.jit import njit_without_allocation


def test_a_kernel_that_does_not_allocate_runs_without_reference_counting():
    @njit_without_allocation()
    def first(values):
        return values[0]

    assert first(np.array([3.0])) == 3
    assert "NRT_incref" not in first.inspect_llvm(first.signatures[0])


def test_a_kernel_that_allocates_does_not_compile():
    @njit_without_allocation()
    def allocate(size):
        return np.empty(size)

    with pytest.raises(TypingError, match="empty"):
        allocate(3)
