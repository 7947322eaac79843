"""Searches for witnesses. Nothing here proves anything: a witness is checked by evaluating it."""
