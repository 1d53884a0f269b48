"""One iteration of training: window, outcomes, weights, advantages, update."""
