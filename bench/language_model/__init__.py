"""A small language model in 4 bits, beside llama.cpp."""
