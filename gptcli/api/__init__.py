"""The Python API: the code behind the commands, returning results instead of drawing them."""
