"""The report of a run and its plots, built from the run directory alone."""
