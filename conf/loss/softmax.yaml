# Cross-entropy of the positive against its negatives.
name: softmax
margin: 0.0  # subtracted from the positive score; log(entities / negatives.count) approximates negatives=all
temperature: 1.0  # scores are divided by it
