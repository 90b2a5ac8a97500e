# A user's graph: set data.path to a file, a directory or an archive.
defaults: [_graph, _self_]
name: folder
