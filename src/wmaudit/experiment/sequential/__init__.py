"""Audits that spend real episodes one at a time, and stop once the verdict is established."""
