"""Time series: the time of each row, their frequency, and the windows that examples are."""
