# No logger: the curves and metrics are in results.json.
_target_: null  # any Lightning logger; add its arguments with +logger.ARGUMENT=VALUE
name: local
