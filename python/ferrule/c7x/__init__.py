"""TI's C7x: the emulator in a host build, TI's toolchain, and the service's client."""

from .machine import C7xVirtualMachine

__all__ = ["C7xVirtualMachine"]
