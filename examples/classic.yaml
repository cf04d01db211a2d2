# The classic GPT-2 block, trained the classic way:  gpt train -c examples/classic.yaml
# Every key is a flag of `gpt train`, and flags win. Paths start from the current directory.
corpus: examples/corpus.txt
preset: gpt2       # LayerNorm, GELU, learned positions, one table for input and output
optimizer: adamw
lr: 3e-3
layers: 2
heads: 4
width: 64
context: 64
steps: 300
