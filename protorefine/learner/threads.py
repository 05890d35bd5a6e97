"""The threads that a fit may use."""

import functools
from contextlib import AbstractContextManager

from threadpoolctl import ThreadpoolController


def fitting_threads() -> AbstractContextManager[object]:
    """One BLAS thread. The matrices are small: more only spin, and make results depend on cores."""
    return _blas().limit(limits=1)


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
