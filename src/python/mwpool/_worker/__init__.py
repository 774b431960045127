"""The Python half of a template and its workers. Only boot.py imports it."""
