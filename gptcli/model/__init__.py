"""What a transformer computes, each formula once. Start with transformer.py.

`@op`, `@fused` and `@tiled` come from the engine, and change only how fast a formula runs. The
engine also works out gradients, so a formula can be changed with everyday NumPy.
"""
