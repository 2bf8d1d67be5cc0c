"""Single layers, at sizes taken from real models, for the sweep that finds slow paths."""
