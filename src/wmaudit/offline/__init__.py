"""A log as the reference: worlds that are drawn from it, what it can vouch for, and the study of both."""
