# Train without rules, then raise the scores of the answers that rules infer.
defaults: [_prediction, _self_]
name: post
predicted: 0.25
