# Scores answers by rules alone; the `rules` group selects their source.
name: rule_only
# How the rules that infer an answer are aggregated. max: by the strongest, with ties broken by the next.
# noisy_or: as independent evidence. decayed: between the two, a sum of odds with weights that decay by rank.
aggregate: decayed
# The factor from one rule's weight to the next. Null: 0.6, except for mined rules, where validation selects
# it per relation and side, together with the exclusion and the weight of rules with low support.
decay: null
# Discounts an answer that competes with a known fact, such as a second birthplace. 0 disables it.
# Null: 0.5 or as selected for mined rules, and 0 for other rules, whose weights are used unchanged.
exclusion: null
