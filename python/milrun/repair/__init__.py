"""`milrun.convert` and `milrun.compress`, which drive coremltools. They measure nothing themselves."""
