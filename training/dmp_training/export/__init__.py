"""Export of trained networks to model directories."""
