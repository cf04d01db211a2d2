# A one-layer model that is never told where a token stands. docs/tour.md shows what it cannot do.
corpus: examples/corpus.txt
positions: none    # then try rope, learned and sinusoidal
layers: 1          # with more layers, the causal mask gives some order away
tokenizer: word    # so that a reordered sentence has the very same tokens
steps: 200
