# The built-in demo model. `make demo-model` trains it; so does `gpt train -c examples/demo.yaml`.
corpus: examples/corpus.txt
vocab_size: 1024  # enough for nearly every word of this corpus to be one token
layers: 3
heads: 4
width: 64
context: 128
steps: 2000
batch: 8
weight_decay: 0.405
