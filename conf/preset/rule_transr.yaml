like: rule_transe
