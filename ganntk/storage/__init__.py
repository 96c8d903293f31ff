"""The run directory, and every other file that ganntk writes."""
