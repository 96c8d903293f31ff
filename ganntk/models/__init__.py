"""Finite networks: the generator, and pretrained encoders."""
