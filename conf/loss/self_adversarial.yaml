# The logistic loss, with negatives weighted by a softmax of their scores (Sun et al. 2019).
name: self_adversarial
margin: null  # added to every score; null: 6 for distance models, whose scores are all negative, else 0
temperature: 1.0  # of that softmax
