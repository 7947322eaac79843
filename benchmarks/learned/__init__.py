"""Tasks with logs of earlier steps, and the models that users would learn from those."""
