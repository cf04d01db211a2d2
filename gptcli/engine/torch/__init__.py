"""The second engine: the same formulas on PyTorch's tensors, for GPUs. It is optional.

device.py      arrays to and from the device, its memory and speed, and gradients
ops.py         each of the model's ops, answered by PyTorch's own routine
repeating.py   recording a training step once, and replaying it
ranks.py       the processes that torchrun starts
"""
