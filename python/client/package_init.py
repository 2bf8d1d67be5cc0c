"""Ferrule's client alone: `ferrule.c7x.C7xVirtualMachine` and its errors, without the compiler."""

from . import c7x
from .errors import Error, ExpiredError, InputError, LoadError, RunError, RunTimeoutError

__all__ = ["Error", "ExpiredError", "InputError", "LoadError", "RunError", "RunTimeoutError", "c7x"]
