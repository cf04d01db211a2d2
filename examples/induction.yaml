# Two layers learn to copy, and snapshots show when:
#   gpt train -c examples/induction.yaml && gpt inspect training --heads
corpus: examples/repeats.txt   # random letters, then the same again
lines: true
tokenizer: char
layers: 2
heads: 2
width: 48
batch: 32
steps: 400
snapshots: 20
