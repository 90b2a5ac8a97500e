# max(0, margin - positive + negative), averaged over negatives.
name: margin
margin: 1.0
