"""The audit of a table of model and real scores."""
