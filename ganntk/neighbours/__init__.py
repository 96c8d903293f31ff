"""Neighbour batches: for each generated image, a few similar real images, warped to align.

docs/method.md describes the procedure. The constants in this package were chosen by the score and
the grids of cat faces, daisies, horses and clothes together; `make bench-quality` measures them.
"""
