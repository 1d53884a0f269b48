"""Robots that are paid for their speed and charged above a limit, on stock MuJoCo and MJX."""
