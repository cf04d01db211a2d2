# `gpt train -c train.yaml` repeats this run. Paths are as they were typed.
corpus:
- examples/corpus.txt
lines: false
tokenizer: bpe
vocab_size: 1024
preset: default
positions: rope
layers: 3
heads: 4
width: 64
context: 64
batch: 18
steps: 2500
optimizer: muon
lr: 0.0331
weight_decay: 0.505
dropout: 0.08
seed: 0
