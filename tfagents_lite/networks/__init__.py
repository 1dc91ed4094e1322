"""Keras torsos, recurrent cores and heads; input coding; action distributions.

A module that subclasses Keras is imported only when a network is built. The others load without
TensorFlow.
"""
