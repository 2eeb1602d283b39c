"""The exponential families that `identify`, the corrections and `derive` recognise.

To add a family, subclass `ExponentialFamily` in a new module and list it in `registry.FAMILIES`.
"""
