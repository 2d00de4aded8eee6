"""Learners of two functions of a row under any likelihood. Body and tail both use them.

Each fits once per fold, leaving that fold out, and returns one module that gives all those fits
side by side. So the same module yields held-out predictions, their mean and their disagreement.
"""
