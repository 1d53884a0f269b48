"""The `mjx` engine: MJX on small scenes that hold only what can touch, and the rules in JAX.

A scene with every possible contact would have thousands of constraint rows. So each control step
runs in the smallest of three: the robot alone, with one loose object, or with the nearest four and
20 contacts. A step that overflows the second is run again in the third.
"""
