"""Takes a model through the native compiler and the C compiler, to an output folder."""
