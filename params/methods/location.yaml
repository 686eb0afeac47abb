title: Location
family: Controls
source: hsibench.models.location:Location
input: control
citation: Copies the nearest training pixel's label, and reads no spectrum.

scaling: none

rough: {ms_per_sample: 0.001, memory_mb: 0, weights_mb: 0.1}
