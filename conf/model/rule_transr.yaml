# TransR, trained with rules as formulas over its residuals
defaults: [transr, _self_]
name: rule_transr
