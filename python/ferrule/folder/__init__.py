"""The output folder: its manifest, and the interface of the model that it holds."""
