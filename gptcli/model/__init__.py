"""The transformer: arrays in, arrays out. Start reading at transformer.py."""
