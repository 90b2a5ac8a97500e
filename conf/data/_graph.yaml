# Options that every dataset has.
path: null  # a directory or archive of splits, or one file to split; for a benchmark, a local copy
nodes: null  # a file or directory of labels, types and descriptions; null: nodes.* or nodes/; false: none
weight_column: null  # the facts' weights, by name or position; null: `weight` or `confidence`; false: none
batch_size: 512  # facts per step, in each process
held_out: 0.05  # fraction of train moved to each missing split, up to 10,000 facts; 0: none
folds: null  # such as 5: divide the facts into that many disjoint test folds; valid comes from the others
fold: 0  # the fold to test, from 0 to folds - 1
split_seed: 0  # hashed with a fact's names to choose its split; independent of `seed`
sparsity: null  # such as 0.995: also report test-sparse, the test facts with an entity that rare

# Tests on new entities, for inductive models. Set at most one.
inference_path: null  # a second graph: its train file is observed and its test file is tested
unseen_share: null  # test this fraction of the test facts, with their entities hidden from training

# The layout of the files of triples. A null option is inferred from the file.
separator: null  # tab, comma, semicolon, pipe or space
header: null  # true or false
columns: null  # [head, relation, tail] and perhaps a label, or [head, tail]; by name or by position from 1
skip_lines: null  # lines above the table
quotes: null  # true: "..." encloses a field; false: quotes are part of names
trim: null  # true: remove spaces around names; false: keep them
encoding: utf-8-sig
