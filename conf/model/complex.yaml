# Re(sum(h * r * conj(t)))
defaults: [_embedding, _self_]
name: complex
