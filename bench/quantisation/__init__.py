"""What `ferrule quantize` loses on pretrained models, and how fast its results run."""
