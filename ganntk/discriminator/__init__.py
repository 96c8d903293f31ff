"""The infinitely wide discriminator, from a Gram matrix: its output, its loss and its λ."""
