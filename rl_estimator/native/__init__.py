"""Translates a piece of a TensorFlow graph to C. It knows ops, and never layers.

piece.py describes the piece, and translation.py walks it. ops.py turns each op into the loops of program.py,
over the arrays of arrays.py, and source.py writes those as C. compiler.py builds and caches it, and runner.py
calls it. standalone.py writes it with its weights, for an export.
"""
