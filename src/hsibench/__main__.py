"""`python -m hsibench`."""

from hsibench.cli import main

main()
