"""Wiring faults and ordinary errors, planted in the models of the zoo's worlds."""
