"""The task around the physics: layouts, lidars, goals, rewards and costs."""
