"""Keras torsos, recurrent cores and heads; input coding; action distributions.

`network`, `torsos`, `lstm` and `heads` subclass Keras, so they are imported only when a network is
built. The other modules load without TensorFlow.
"""
