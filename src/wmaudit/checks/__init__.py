"""Other causes of a gap than exploitation, and the one-step errors that tell them apart."""
