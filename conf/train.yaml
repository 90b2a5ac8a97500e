# Later entries override earlier ones, and the command line overrides all of them.
defaults:
  - _self_
  - _hydra
  - model: complex
  - data: demo
  # conf/preset/MODEL.yaml selects these groups and sets tuned values for a model and a dataset.
  - entities: ${preset_choice:entities,${model},${data}}
  - loss: ${preset_choice:loss,${model},${data}}
  - negatives: ${preset_choice:negatives,${model},${data}}
  - optimizer: ${preset_choice:optimizer,${model},${data}}
  - rules: ${preset_choice:rules,${model},${data},${oc.select:inject,unset}}
  - inject: ${preset_choice:inject,${model},${data},${oc.select:rules,unset}}
  - scheduler: none
  - trainer: default
  - logger: local
  - callbacks: none
  - tuned: ${model}+${data}+${oc.select:entities,unset}+${oc.select:loss,unset}+${oc.select:negatives,unset}+${oc.select:optimizer,unset}+${oc.select:rules,unset}+${oc.select:inject,unset}
  - optional experiment: null
  - optional sweep: null

seed: 0
# What is reported: link (prediction), classify, relation (prediction), map (mean average precision),
# rerank, rules (the precision of the model's rules). Null: rerank for a click log, and otherwise
# [link, classify], without link where ranking would be costly (rmen on a large graph).
tasks: null
resume: null  # RUN/last.ckpt: continue that run
init: null  # RUN/best.ckpt: initialize from that model's weights, matched by name
pretrain: null  # a model's name: train it first, cache it, and initialize from it; init takes precedence
imports: []  # modules that define custom models

# A custom class, by import path, instead of the built-in one. See docs/extending.md.
model: {_target_: null}
data: {_target_: null}
loss: {_target_: null}
negatives: {_target_: null}

evaluation:
  select: auto  # the metric that selects the best epoch: mrr, accuracy or map; auto: accuracy if the data has labelled negatives
  sample: 2000  # validation facts ranked after each epoch (null: all); the final metrics use all
  memory_mb: 256  # for the scores of one tile of ranking queries
  blend: true  # when reranking, blend in the search engine's order with a weight fitted on validation
  depth: null  # the rank cutoff of each relation's list for map; null: no cutoff
  # These restrict link prediction. A query is ranked only if its answer is a candidate.
  relations: null  # a list of relation ids or labels
  candidates: null  # a list of entity ids or labels
  candidates_path: null  # a file with one such entity per line
  candidate_type: null  # an entity type
