"""The one judge: a table of outcomes, claims about it, their tests, and the verdict."""
