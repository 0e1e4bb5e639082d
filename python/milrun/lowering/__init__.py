"""From a module to a graph that coremltools converts rightly.

What a model needs of this goes into the script of its conversion, so it may use only torch and coremltools.
"""
