"""How the model's formulas are run. Nothing here knows what a transformer is.

ops.py          the few operations that model/ is written in
autograd.py     backpropagation, with each operation's derivative in derivatives.py
stand_in.py     how the engine sees what a formula does
policy.py       which of the ways below suits a job
devices.py      where arrays live
cpu/            fused loops, tiles, kernels, threads, replay, and keeping weights ready
torch/          the same ops on a GPU
"""
