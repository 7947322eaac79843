"""The audits. Each builds on the packages below it, and none imports another."""
