"""Passing or failing a build on a report."""
