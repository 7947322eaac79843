"""The one engine: run agents on the same cases, keep a record of each case, and test claims on them."""
