"""What the Snakefile needs: the jobs of a suite, their resources, and their versioning."""

from hsibench.config.workspace import PIPELINE

RULES = str(PIPELINE / "workflow" / "main.smk")
