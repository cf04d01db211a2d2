# A long run on your own texts:  gpt train my-texts/ -c examples/overnight.yaml
# After Ctrl-C, a crash or a power cut:  gpt train --resume
time: 8h               # the size of the model follows from this and from the amount of text
checkpoint_every: 1m   # the most work that a crash can cost
context: 256
