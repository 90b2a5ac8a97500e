# A relational memory encodes the sequence h, r, t; a decoder scores its three outputs.
defaults: [_embedding, _self_]
name: rmen
form: code  # code: as in the authors' implementation; paper: plain Q, K and V, and a residual from the input
memory: true  # false: the decoder's inputs are the embeddings of h, r and t
positions: true  # add a learned positional embedding to each of h, r and t
slots: 1  # rows of the memory
heads: 2  # attention heads
head_size: 32  # a slot's size is heads x head_size
mlp_layers: 2
gating: true  # false: each step overwrites the memory
decoder: cnn  # product: the first preprint's linear map of y1 * y2 * y3
filters: 128
window: 1  # filters are window x 3, unpadded
decoder_dropout: 0.0  # before the last linear map
