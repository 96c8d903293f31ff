"""The compiled training step: loss terms, groups, the copy guard and the optimisers."""
