"""How a tensor is rounded where each of its rows gets a scale as the model runs.

`step = (high - low) / TOKEN_STEPS`, and an element becomes `round(x / step) - offset`, with
`offset = round(low / step) + TOKEN_OFFSET`. Zero is exact, and the step to spare keeps the result
within a byte however the two round.
"""

TOKEN_STEPS = 254
TOKEN_OFFSET = 128
LEAST_TOKEN_HIGH = 1e-30
"""Keeps a row of zeros from having a step of 0."""
