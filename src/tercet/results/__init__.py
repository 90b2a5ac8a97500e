"""The files that record a run's results: their schema, readers and writers."""
