# Values for every model, by dataset. They override a model's general section.
clicks: &clicks
  pretrain: null
  negatives: {name: listed}
search17: *clicks
search17-vectors: *clicks
nyt: &pairs
  tasks: [map]
  evaluation: {select: map, depth: 1000}
nyt-zero-shot: *pairs
