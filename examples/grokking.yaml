# Addition modulo 47, known by heart long before its rule is found:
#   gpt train -c examples/grokking.yaml
# Weight decay is what wears the memorised answers away. With --weight-decay 0 they stay.
corpus: examples/addition.txt
val: examples/addition-test.txt   # the other half of the sums
lines: true
answer_after: "="
tokenizer: word
layers: 1
width: 64
batch: 256
steps: 2000
lr: 0.02
weight_decay: 0.35
