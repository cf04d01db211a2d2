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
context: 128
batch: 8
steps: 2000
optimizer: muon
lr: 0.035
weight_decay: 0.405
dropout: 0.01
seed: 0
