"""TI's C7x: the emulator in a host build, TI's toolchain, and a board."""
