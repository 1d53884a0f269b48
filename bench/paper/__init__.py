"""This package reproduces Table 1 and Figures 1 to 7 of the C3PO paper."""
