"""From rewards to advantages that hold the risk profile."""
