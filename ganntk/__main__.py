"""`python -m ganntk`."""

from ganntk.cli import main

main()
