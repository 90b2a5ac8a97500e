"""Models that store a vector for each entity or entity pair."""
