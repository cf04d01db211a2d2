"""The whole product as typed Python. docs/python.md describes it.

Each call imports what it needs when it is made, so that a command starts at once.
"""
