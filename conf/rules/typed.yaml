# The three rule types of Wang et al. 2019, counted exactly on the training facts.
name: typed
thresholds:  # the minimum confidence per rule type; null excludes the type
  inference: 0.5  # r2(X, Y) <= r1(X, Y)
  antisymmetry: 0.5  # r2(X, Y) <= r1(Y, X): inversion, or symmetry if r1 = r2
  transitivity: 0.6  # r3(X, Y) <= r1(X, A), r2(A, Y)
min_support: 2  # the minimum number of training facts that a rule infers
is_a: null  # a file of lines `specific general` that orients inference rules; null: derived from relation names
encoding: utf-8-sig  # of the is_a file
