# softplus(-positive) + softplus(negative), averaged over negatives.
name: logistic
margin: null  # added to every score; null: 6 for distance models, whose scores are all negative, else 0
