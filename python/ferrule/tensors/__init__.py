"""Element types, and tensors in files."""
