"""From settings and a data set to a trainer, and from its steps to a finished run."""
