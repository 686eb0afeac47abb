"""Makes the suite that params/config.yaml names: snakemake --cores 4 --resources gpu=1

The rules come from the installed hsibench, and so follow an upgrade. Add your own below.
"""

from hsibench.pipeline import RULES


include: RULES


# Here and not in an included file, where Snakemake would not take it as the default.
rule all:
    localrule: True
    input:
        TARGETS,
