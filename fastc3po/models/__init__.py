"""The policy and the networks that training fits."""
