"""`milrun sweep`: converts PyTorch's own sample calls with coremltools, and reports those that come out wrong."""
