"""The constants that `rank_weights` shares with its Torch twin."""

MAX_TRITON_OUTCOMES = 2**18

# A float32's bits without its sign. Those of every NaN exceed those of infinity.
MAGNITUDE_BITS = 0x7FFFFFFF
INFINITY_BITS = 0x7F800000
