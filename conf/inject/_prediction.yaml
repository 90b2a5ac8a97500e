# Where rules apply at prediction, an answer's score is: model score + boost * (rule score) ^ power.
boost: null  # null: selected on validation
power: null  # null: selected on validation; 0: all inferred answers get the same boost
predicted: 0.0  # the weight of a premise that the model predicts; a training fact has weight 1
