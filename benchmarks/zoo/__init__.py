"""Worlds and models whose true harm is known from long runs."""
