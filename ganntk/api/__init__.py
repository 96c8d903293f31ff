"""The public functions: one module for each use of the product."""
