# Writes RUN/csv/version_0/metrics.csv.
_target_: pytorch_lightning.loggers.CSVLogger
name: csv
save_dir: null  # null: the run's directory
