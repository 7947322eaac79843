# Sourced by the other scripts: moves to the project's root and activates .venv, creating it if need be.
cd "$(dirname "$0")/.."
[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
. .venv/bin/activate
