# TransH, trained with rules as formulas over its residuals
defaults: [transh, _self_]
name: rule_transh
