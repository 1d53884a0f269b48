"""What the worlds gave: windows, their rows, whole episodes and the replay buffer."""
