"""Distances between images and between sets of images, and the detection of copies and noise."""
