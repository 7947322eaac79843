"""Reports and their rendering. Renderers read the stored report and nothing else."""
