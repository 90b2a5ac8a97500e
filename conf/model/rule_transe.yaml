# TransE, trained with rules as formulas over its residuals
defaults: [transe, _self_]
name: rule_transe
