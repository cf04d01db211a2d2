"""The NumPy engine. Each part is checked against plain NumPy, or steps aside for it."""
