import logging

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    """PyTorch serialises a trace of every export if this logger has a handler, as pytest's has."""
    logging.getLogger("torch.__trace").handlers.clear()
