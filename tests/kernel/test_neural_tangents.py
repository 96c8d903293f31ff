"""Loading neural-tangents leaves no trace in the import system."""

import doctest
import importlib
import sys

import numpy as np

import ganntk
from ganntk.kernel import neural_tangents


def try_import():
    """The public names of the package, or the error that importing it raises."""
    try:
        return sorted(dir(importlib.import_module("neural_tangents")))
    except ImportError as error:
        return str(error)


def list_package_modules():
    return {name: x for name, x in sys.modules.items() if name.startswith("neural_tangents")}


def test_engine_does_not_change_the_import_of_the_package():
    expected = try_import()
    modules = list_package_modules()
    neural_tangents.load_stax.cache_clear()
    ganntk.ntk(np.ones((2, 3, 1, 1)), architecture="fnn", engine="neural-tangents")
    assert neural_tangents.load_stax.cache_info().currsize == 1
    assert list_package_modules() == modules
    assert try_import() == expected


def test_docstring_example():
    result = doctest.testmod(neural_tangents)
    assert (result.failed, result.attempted > 0) == (0, True)
