"""The limits of sampling."""

MIN_REPEATS, MIN_COST, SPIKE_EFFECT = 5, 0.01, (0.15,)
SAMPLE_ROWS = (1_600_000, 3_200_000)
SAMPLE_ROWS_A_RANK = 1000
# A window shows a spike only beside normal iterations, and a lasting change takes several windows.
SAMPLE_ITERATIONS = 3
SAMPLE_WINDOWS = (12, 200)
