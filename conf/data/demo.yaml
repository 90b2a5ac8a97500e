# A generated family tree; needs no files.
defaults: [_graph, _self_]
name: demo
