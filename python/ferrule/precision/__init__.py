"""Decides from a model's structure which precision each operation gets, and where values round.

It knows no file format and sees no data. The quantizers for ONNX and PyTorch both build on it.
"""
