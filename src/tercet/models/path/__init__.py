"""Models that score an answer by the weighted paths from the query's entity to it."""
